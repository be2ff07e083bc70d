// The operations that a program is made of. native/program/ops.h holds the same list for the back ends.
// Shapes: R is the most rows in a step, O the most outputs, S the cache's slots. Only a step's own rows are touched.
import type { DeviceBuffer, Matrix } from './types.js';

/** Where the rows' tokens lie in the paged caches. */
export interface Paging {
  /** i32 [R, 4]: `Row` in kernels/step.h. */
  readonly rows: DeviceBuffer;
  /** i32 [sequences, pages a sequence]. */
  readonly pageTable: DeviceBuffer;
  /** A power of two, at least 16. */
  readonly pageSize: number;
}

/** Applies the step's page-table changes, then lays out its rows and pads them up to the launch's size. */
export interface BeginStep {
  readonly kind: 'begin_step';
  /** i32 [1, words]: see kernels/step.h. */
  readonly step: DeviceBuffer;
  readonly paging: Paging;
  /** i32 [1, sequences]: what `sample` last drew for each. */
  readonly lastSampled: DeviceBuffer;
  /** As in `DraftState`. Only rows that are carried over need it. */
  readonly carried?: DeviceBuffer | undefined;
  /** i32 [S, 1]: receives each row's token, so that penalties need no history from the host. */
  readonly tokenCache: DeviceBuffer;
  /** f32 [1, rotary / 2], in radians a position. */
  readonly frequencies: DeviceBuffer;
  /** f32 [R, rotary]: receives cos and sin, in turn, of the float32 product position x frequency. */
  readonly rotation: DeviceBuffer;
}

/** output[r] = table[token - firstToken], or zeros where another rank holds the token or the row is padding. */
export interface Embed {
  readonly kind: 'embed';
  readonly rows: DeviceBuffer;
  readonly table: Matrix;
  readonly firstToken: number;
  /** f32 [R, hidden]. */
  readonly output: DeviceBuffer;
}

/** residual (+)= the sum of every rank's partial, in rank order; output = rms(residual) * weight. A collective. */
export interface ReduceNorm {
  readonly kind: 'reduce_norm';
  /** f32 [R, hidden], or absent where this rank's share is empty. */
  readonly partial?: DeviceBuffer | undefined;
  /** f32 [R, hidden]. */
  readonly residual: DeviceBuffer;
  /** False replaces the residual. */
  readonly accumulate: boolean;
  readonly weight: DeviceBuffer;
  readonly epsilon: number;
  /** operand [R, hidden]. */
  readonly output: DeviceBuffer;
  /** f32 [R, hidden]: the same values unrounded, for the router. */
  readonly exactOutput?: DeviceBuffer | undefined;
}

export interface Projection {
  readonly weight: Matrix;
  /** f32 or operand [R, weight.rows]. */
  readonly output: DeviceBuffer;
}

/** output = weight input, for up to 4 weights of any types that read one input. */
export interface Project {
  readonly kind: 'project';
  /** Whether the input has a row for each of the step's rows or for each of its outputs. */
  readonly over: 'rows' | 'outputs';
  /** operand [R or O, weight.cols]. */
  readonly input: DeviceBuffer;
  readonly parts: readonly Projection[];
  /** Its input keeps 16 bits even where operands have 8. */
  readonly precise?: boolean;
}

/** output[r, head] = weight[head] input[r, head], with one group of the weight for each head. It is always precise. */
export interface ProjectHeads {
  readonly kind: 'project_heads';
  /** operand [R, heads * weight.cols]. */
  readonly input: DeviceBuffer;
  readonly weight: Matrix;
  /** f32 or operand [R, heads * weight.rows]. */
  readonly output: DeviceBuffer;
}

/** RoPE turns (2i, 2i + 1), or (i, i + rotary / 2). */
export type Pairing = 'adjacent' | 'halves';

/** Everything between a layer's first projections and its second: the norms, RoPE on keys, and the cache writes. */
export interface StoreKeys {
  readonly kind: 'store_keys';
  readonly rows: DeviceBuffer;
  readonly rotation: DeviceBuffer;
  readonly epsilon: number;
  /** f32 [R, latent + rotary]. */
  readonly input: DeviceBuffer;
  /** f32 [1, latent]. */
  readonly weight: DeviceBuffer;
  /** f16, i16 or fp8 [S, latent + rotary]: cache[slot] = [rms(latent) * weight | rope(rotary), adjacent pairs]. */
  readonly cache: DeviceBuffer;
  /** output (operand) = rms(input (f32)) * weight, each [R, query rank]. */
  readonly query?:
    | { readonly input: DeviceBuffer; readonly weight: DeviceBuffer; readonly output: DeviceBuffer }
    | undefined;
  /** cache[slot] (f16 or fp8 [S, width]) = layer_norm(input (f32), epsilon 1e-6) * weight + bias, with RoPE on its first values. */
  readonly index?:
    | {
        readonly input: DeviceBuffer;
        readonly weight: DeviceBuffer;
        readonly bias: DeviceBuffer;
        readonly pairing: Pairing;
        readonly cache: DeviceBuffer;
      }
    | undefined;
}

/**
 * The indexer. A row that sees more tokens than the selection is wide gets the cache slots of those with the best
 * score(t) = sum over heads j of headWeights[j] * relu(rope(queries[j]) . cache[t]), ties to the lower position, in
 * order of position. Other rows' selections are unspecified. A collective: ranks may share out the rows.
 */
export interface SelectKeys {
  readonly kind: 'select_keys';
  readonly paging: Paging;
  readonly rotation: DeviceBuffer;
  readonly pairing: Pairing;
  /** f32 [R, heads * width]. */
  readonly queries: DeviceBuffer;
  /** f32 [R, heads]. */
  readonly headWeights: DeviceBuffer;
  /** f16 or fp8 [S, width]. */
  readonly cache: DeviceBuffer;
  /** i32 [R, top-k]. */
  readonly selection: DeviceBuffer;
}

/** Absorbed MLA: output[head] = sum over t of softmax(scale * [latentQueries | rope(rotaryQueries)] . cache[t]) latent[t]. */
export interface Attend {
  readonly kind: 'attend';
  readonly paging: Paging;
  readonly rotation: DeviceBuffer;
  /** f32 [R, heads * latent]. */
  readonly latentQueries: DeviceBuffer;
  /** f32 [R, heads * rotary], not yet turned; adjacent pairs. */
  readonly rotaryQueries: DeviceBuffer;
  readonly cache: DeviceBuffer;
  /** Used by rows that see more tokens than it is wide. The others attend to every position up to their own. */
  readonly selection?: DeviceBuffer | undefined;
  readonly scale: number;
  /** operand [R, heads * latent]; zeros for padding. */
  readonly output: DeviceBuffer;
}

/**
 * A rank's heads under grouped-query attention. The model's query head h reads its key head floor(h / groupSize). The
 * rank's buffers hold a run of query heads and, in order, the key heads that those read.
 */
export interface HeadGroups {
  /** Of a query, a key and a value. */
  readonly width: number;
  readonly groupSize: number;
  /** Which of the model's query heads is the rank's first. */
  readonly first: number;
}

/** Adds the biases, normalises each query head and key head, applies RoPE to their first values, and fills the cache. */
export interface StoreGrouped {
  readonly kind: 'store_grouped';
  readonly rows: DeviceBuffer;
  readonly rotation: DeviceBuffer;
  readonly pairing: Pairing;
  readonly heads: HeadGroups;
  /** f32 [R, heads * width]. */
  readonly queries: DeviceBuffer;
  /** Both f32 [R, key heads * width]. */
  readonly keys: DeviceBuffer;
  readonly values: DeviceBuffer;
  /** f32, each for all of the model's heads. */
  readonly biases?:
    | { readonly query: DeviceBuffer; readonly key: DeviceBuffer; readonly value: DeviceBuffer }
    | undefined;
  /** The weights of RMS norms: f32 [1, width]. */
  readonly norms?: { readonly query: DeviceBuffer; readonly key: DeviceBuffer; readonly epsilon: number } | undefined;
  /** f32 [R, heads * width]: the finished queries; unspecified for padding. */
  readonly output: DeviceBuffer;
  /** f16 [S, key heads * 2 * width]: each head's key and then its value. */
  readonly cache: DeviceBuffer;
}

/** output[head] = sum over positions t up to the row's own of softmax(scale * queries[head] . key[t]) value[t]. */
export interface AttendGrouped {
  readonly kind: 'attend_grouped';
  readonly paging: Paging;
  readonly heads: HeadGroups;
  /** As `store_grouped` writes them. */
  readonly queries: DeviceBuffer;
  readonly cache: DeviceBuffer;
  readonly scale: number;
  /** operand [R, heads * width]; zeros for padding. */
  readonly output: DeviceBuffer;
}

/**
 * In float32: p = gate(weight input), and the experts with the best p + bias are chosen, ties to the lowest id. With
 * several groups, only the `groupsUsed` best may be chosen from: a group scores the sum of its best two p + bias under
 * a sigmoid gate and its best one under softmax. weights = scale * p, over (sum of chosen p + 1e-20) if `normalize`.
 */
export interface Route {
  readonly kind: 'route';
  readonly rows: DeviceBuffer;
  /** f32 [R, hidden]. */
  readonly input: DeviceBuffer;
  /** f32 [experts, hidden]. */
  readonly weight: DeviceBuffer;
  readonly bias?: DeviceBuffer | undefined;
  readonly gate: 'sigmoid' | 'softmax';
  readonly groups: number;
  readonly groupsUsed: number;
  readonly normalize: boolean;
  readonly scale: number;
  /** i32 [R, used], best first: -1 for padding, and distinct valid ids otherwise, even from an input that is not finite. */
  readonly experts: DeviceBuffer;
  /** f32 [R, used]. */
  readonly weights: DeviceBuffer;
}

/** Each group of the three is one unit: down(silu(gate x) * up x). Their types may differ. */
export interface GatedUnits {
  /** [units, width, hidden]. */
  readonly gate: Matrix;
  readonly up: Matrix;
  /** [units, hidden, width]. */
  readonly down: Matrix;
}

/** output = dense(input) + sum over a row's experts of weight * (the units of that expert which this rank holds). */
export interface FeedForward {
  readonly kind: 'feed_forward';
  /** operand [R, hidden]. */
  readonly input: DeviceBuffer;
  /** One unit that every row uses: this rank's slice of a dense layer or of the shared expert. */
  readonly dense?: GatedUnits | undefined;
  readonly routed?:
    | (GatedUnits & {
        /** Expert e is units firstUnit[e] up to firstUnit[e + 1]: none, one or several. */
        readonly firstUnit: readonly number[];
        readonly experts: DeviceBuffer;
        readonly weights: DeviceBuffer;
      })
    | undefined;
  /** f32 [R, hidden]. */
  readonly output: DeviceBuffer;
}

/** output[o] (operand [O, hidden]) = input[the row of the step's output o] (operand [R, hidden]); zeros for padding. */
export interface PickOutputs {
  readonly kind: 'pick_outputs';
  readonly step: DeviceBuffer;
  readonly input: DeviceBuffer;
  readonly output: DeviceBuffer;
  /** Its last words receive a checksum of each output's row, for the ranks to compare: see kernels/step.h. */
  readonly results?: DeviceBuffer | undefined;
}

/** Which values the results report: before or after masks, edits, penalties, temperature and cuts. */
export type LogprobsMode = 'raw_logprobs' | 'raw_logits' | 'processed_logprobs' | 'processed_logits';

/**
 * For each of the step's outputs: mask, edits, bans, penalties, then argmax, or temperature, min_p, top_k (ties at the
 * cut stay), top_p and a draw. Every rank gets the same results and the same `lastSampled`. A collective.
 */
export interface Sample {
  readonly kind: 'sample';
  readonly step: DeviceBuffer;
  readonly paging: Paging;
  readonly tokenCache: DeviceBuffer;
  /** f32 [O, this rank's tokens]. Ranks hold consecutive runs of the vocabulary. */
  readonly logits: DeviceBuffer;
  /** Rank i holds tokens firstToken[i] up to firstToken[i + 1], and at least one. */
  readonly firstToken: readonly number[];
  readonly mode: LogprobsMode;
  readonly lastSampled: DeviceBuffer;
  /** i32 [1, words]: see kernels/step.h. */
  readonly results: DeviceBuffer;
}

/** What `accept_drafts` and `next_draft` set up for a draft pass, which has a row for each of the step's drafts. */
export interface DraftState {
  /** Rewritten into the pass's own step. */
  readonly step: DeviceBuffer;
  readonly paging: Paging;
  /** Receives each row's token, at the next position. */
  readonly tokenCache: DeviceBuffer;
  /** The step's. */
  readonly results: DeviceBuffer;
  /** i32 [R, 4]: the rows as `sample` should see them, which is one position on. */
  readonly drawRows: DeviceBuffer;
  /** i32 [R, 1]: where each row's hidden state lies. */
  readonly sources: DeviceBuffer;
  /** i32 [sequences, 19]: `Carried` in kernels/step.h. Receives each sequence's last accepted draw, and its drafts. */
  readonly carried: DeviceBuffer;
}

/** Gives every row the token that follows it. Then sets up the first draft pass, on each sequence's last accepted row. */
export interface AcceptDrafts extends DraftState {
  readonly kind: 'accept_drafts';
}

/** Copies a pass's draws to the results, and sets up the next pass on them. */
export interface NextDraft extends DraftState {
  readonly kind: 'next_draft';
  /** i32 [O, 4]: the results of the pass's `sample`. */
  readonly drawn: DeviceBuffer;
}

/** How many of a sequence's last tokens must have come before, and how many are compared. */
export interface MatchLengths {
  readonly leastMatch: number;
  readonly mostMatch: number;
}

/** Finds each sequence's last accepted draw, and makes the step's drafts from its own tokens: see kernels/lookup.h. */
export interface LookUpDrafts extends MatchLengths, Pick<DraftState, 'paging' | 'results' | 'carried'> {
  readonly kind: 'look_up_drafts';
  readonly step: DeviceBuffer;
  readonly tokenCache: DeviceBuffer;
}

/** output = the columns from `firstColumn` of [rms(embedding) * its weight | rms(hidden) * its weight]; zeros for padding. */
export interface JoinStates {
  readonly kind: 'join_states';
  readonly rows: DeviceBuffer;
  /** i32 [R, 1]: the row of `hidden` that each row reads; its own by default. */
  readonly sources?: DeviceBuffer | undefined;
  /** f32 [R, hidden], each. */
  readonly embedding: DeviceBuffer;
  readonly hidden: DeviceBuffer;
  readonly embeddingWeight: DeviceBuffer;
  readonly hiddenWeight: DeviceBuffer;
  readonly epsilon: number;
  readonly firstColumn: number;
  /** operand [R, columns]. */
  readonly output: DeviceBuffer;
}

/** Only a program that drafts has these. */
export type DraftOperation = AcceptDrafts | NextDraft | LookUpDrafts | JoinStates;

export type Operation =
  | BeginStep
  | Embed
  | ReduceNorm
  | Project
  | ProjectHeads
  | StoreKeys
  | SelectKeys
  | Attend
  | StoreGrouped
  | AttendGrouped
  | Route
  | FeedForward
  | PickOutputs
  | Sample
  | DraftOperation;

export type NamedOperation = Operation & {
  /** Such as `blk.3.attend`. It appears in errors. */
  readonly name: string;
  /** These run after all the others, once for each of the step's draft passes. */
  readonly drafting?: boolean | undefined;
};
