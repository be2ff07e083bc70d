// Every operation, declared once. TypeScript infers its types from this, and the build generates the C++ structs, their
// readers and both back ends' prototypes. Only a step's own rows of a buffer are touched.
import {
  batched,
  boolean,
  buffer,
  derived,
  float,
  integer,
  integers,
  list,
  matrix,
  oneOf,
  operation,
  perOutput,
  perRow,
  struct,
} from './fields.js';
import { Carried, OutputResult, Row, Run } from './step.js';

const KEY_FORMATS = ['f16', 'fp8', 'i16'] as const;
const MATMUL_OUTPUT_FORMATS = ['f32', 'operand'] as const;
const MAX_HEADS = 4096;

/** One row of words each: see step.ts. */
const step = buffer('i32');
const results = buffer('i32');
const rows = perRow('i32', Row.size);
/** Each cache slot's token, so that penalties need no history from the host. */
const tokenCache = buffer('i32', 1);
/** What `sample` last gave each sequence. */
const lastSampled = buffer('i32', 'paging.page_table.rows');
const carried = buffer('i32', Carried.size).require(
  'carried.rows == paging.page_table.rows',
  'carried should have a row for each sequence',
);
/** It is 0 wide in a model without RoPE. */
const cosSin = perRow('f32');
const runs = buffer('i32', Run.size);

/** The indexer scores and selects *pools* of this many consecutive tokens. Its cache then has a row for each pool. */
const poolSize = integer(1, 256).require(
  'std::has_single_bit(unsigned(pool_size))',
  'poolSize should be a power of two',
);
const pagedPoolSize = poolSize
  .require('paging.page_size >= 16 * pool_size', 'a page should hold 16 pools or more')
  .optional();

/** RoPE rotates (2i, 2i + 1), or (i, i + rope_dim / 2). */
export const ropeStyle = oneOf('RopeStyle', ['interleaved', 'neox']);

const pageSize = integer(16).require('std::has_single_bit(unsigned(page_size))', 'pageSize should be a power of two');

/** Where the rows' tokens lie in the paged caches. */
export const paging = struct(
  {
    rows,
    /** [sequences, pages a sequence]. */
    pageTable: buffer('i32'),
    pageSize,
  },
  { name: 'Paging' },
);

/**
 * A cache that `count` consecutive ranks shard by position. A step's page p is then `count` pages in `Paging`, from
 * p * count on, of which the rank holds the `index`th, as its own page p.
 */
export const shards = struct(
  {
    count: integer(1, 16),
    index: integer(0, 'count - 1'),
    /** Of the step's pages. */
    pageTable: buffer('i32'),
    pageSize,
  },
  { name: 'Shards' },
);

/**
 * A rank's heads under GQA. The model's query head h reads its key head floor(h / groupSize). The rank's buffers hold
 * consecutive query heads and, in order, the key heads that those read.
 */
export const headGroups = struct(
  {
    /** Of a query, a key and a value. */
    width: integer(1, MAX_HEADS).require('queries.width % width == 0', 'queries should be whole heads'),
    groupSize: integer(1, MAX_HEADS),
    /** Which of the model's query heads is the rank's first. */
    first: integer(0, MAX_HEADS),
    count: derived('queries.width / width'),
  },
  { name: 'HeadGroups', header: 'kernels/head_groups.h' },
);

/** Each group of the three is one unit: down(silu(min(gate x, limit)) * clamp(up x, limit)). Their types may differ. */
export const gatedUnits = struct(
  {
    gate: matrix.require('gate.cols == input.width', 'gate should be as wide as the input'),
    up: matrix.require('up.has_shape(gate.groups, gate.rows, gate.cols)', "up should have gate's shape"),
    down: matrix.require(
      'down.has_shape(gate.groups, gate.cols, gate.rows)',
      "down should have gate's shape, transposed",
    ),
    limit: float.optional(),
  },
  { name: 'GatedUnits' },
);

/** What `accept_drafts` and `next_draft` set up for a draft pass, which has a row for each of the step's drafts. */
export const draftState = struct(
  {
    /** Rewritten into the pass's own step. */
    step,
    paging,
    /** Receives each row's token, at the next position. */
    tokenCache,
    results,
    /** The rows as `sample` should see them, which is one position on. */
    sampleRows: rows,
    /** Where each row's hidden state lies. */
    sources: perRow('i32', 1),
    carried,
  },
  { name: 'DraftState' },
);

export const OPERATIONS = {
  /** Applies the step's page-table changes, then lays out its rows and pads them up to the launch's size. */
  begin_step: operation('step', {
    step,
    paging,
    lastSampled,
    /** Only rows that are carried over need it. */
    carried: carried.optional(),
    tokenCache,
    /** In radians a position. */
    frequencies: buffer('f32'),
    /** Receives cos and sin, interleaved, of the float32 product position x frequency. */
    cosSin: perRow('f32', '2 * frequencies.width'),
    shards: shards
      .require('shards.page_table.width * shards.count == paging.page_table.width', 'the page tables should agree')
      .optional(),
  }),

  /** Lays the rows out again for a workspace that holds the step's gathered pages, whole and in their order. */
  map_gathered: operation('step', {
    step,
    paging,
    shards,
    /** Receives those pages. */
    pages: buffer('i32'),
    /** The rows before `gatheredFrom` are padding here. */
    gathered: paging.require('gathered.page_table.width == paging.page_table.width', 'the page tables should agree'),
    /** Here only those whose page is not gathered are. */
    storedRows: rows,
  }),

  /** Lays out the step's runs, and notes how far each commits its sequence's state. Unused entries have no rows. */
  map_runs: operation('step', {
    step,
    rows,
    runs,
    /** A position for each sequence. */
    committed: buffer('i32', 1),
  }),

  /**
   * Fills each output with the gathered pages of its cache. A collective. It may go on until the next `gather_kv`, so
   * nothing before that one may use its buffers.
   */
  gather_kv: operation('gather', {
    shards,
    pages: buffer('i32'),
    parts: list(
      struct({
        cache: buffer(KEY_FORMATS),
        poolSize: poolSize
          .require('shards.page_size >= 16 * pool_size', 'a page should hold 16 pools or more')
          .optional(),
        pageRows: derived('shards.page_size / pool_size.value_or(1)'),
        output: buffer(KEY_FORMATS, 'cache.width').require(
          'output.format == cache.format && output.rows >= int64_t{pages.width} * shards.count * page_rows',
          "an output should hold that many pages, in its cache's format",
        ),
      }),
    ),
  }),

  /** output[r] = table[token - firstToken], or zeros where another rank holds the token or the row is padding. */
  embed: operation('step', {
    rows,
    table: matrix.require('table.groups == 1', 'table should be one group'),
    firstToken: integer(),
    output: perRow('f32', 'table.cols'),
  }),

  /** residual (+)= the sum of every rank's partial, in rank order; output = rms(residual) * weight. A collective. */
  all_reduce_rms_norm: operation('all_reduce', {
    output: perRow('operand'),
    /** The same values unrounded, for the router. */
    exactOutput: perRow('f32', 'output.width').optional(),
    /** Absent where this rank's share is empty. */
    partial: perRow('f32', 'output.width').optional(),
    residual: perRow('f32', 'output.width'),
    /** False replaces the residual. */
    accumulate: boolean,
    weight: buffer('f32', 'output.width').prefetched(),
    epsilon: float,
  }),

  /** output = the sum of every rank's partial, as `all_reduce_rms_norm` makes it. A collective. */
  all_reduce_sum: operation('all_reduce', {
    output: perRow('f32').require('output.width % 32 == 0', "output's width should be a multiple of 32"),
    partial: perRow('f32', 'output.width').optional(),
  }),

  /**
   * mHC between two sublayers. The first one's output goes into the residual's streams, X'[j] = post[j] input + sum over
   * i of C[i, j] X[i]. The second then reads output = rms(sum over i of pre[i] X'[i]) * weight.
   */
  hyper_norm: operation('rows', {
    output: perRow('operand'),
    exactOutput: perRow('f32', 'output.width').optional(),
    input: perRow('f32', 'output.width'),
    streams: perRow('f32').require(
      'streams.width % output.width == 0 && streams.width > 0 && streams.width <= 4 * output.width',
      'there should be one to four streams',
    ),
    count: derived('streams.width / output.width'),
    /** post, and then C. It is read as the first sublayer's, and receives the second's. */
    mix: perRow('f32', 'count * (count + 1)'),
    /** False makes every stream the input. */
    accumulate: boolean,
    /** They make pre, post and C of the new streams: see kernels/hyper_gates.h. Without them pre gives the mean. */
    gates: struct({
      fn: buffer('f32', 'streams.width')
        .require('fn.rows == count * (count + 2)', 'fn should have a row for each gate')
        .prefetched(),
      base: buffer('f32', 'fn.rows').prefetched(),
      scale: buffer('f32', 3).prefetched(),
      iterations: integer(1),
      sumEpsilon: float,
    }).optional(),
    weight: buffer('f32', 'output.width').prefetched(),
    epsilon: float,
  }),

  /** output = weight input, for weights of any types. */
  matmul: operation(
    { field: 'over' },
    {
      over: oneOf('Over', ['rows', 'outputs']),
      input: batched('over', 'operand'),
      parts: list(
        struct({
          weight: matrix
            .require(
              'weight.groups == 1 && weight.cols == input.width',
              'each weight should be one group as wide as the input',
            )
            .prefetched(),
          output: batched('over', MATMUL_OUTPUT_FORMATS, 'weight.rows'),
          /** In place of `input`. */
          ownInput: batched('over', 'operand', 'input.width').optional(),
        }),
      ).require('!parts.empty()', 'there should be at least one part'),
      /** Its input keeps 16 bits even where operands have 8. */
      precise: boolean.optional(),
    },
  ),

  /** output[r, head] = weight[head] input[r, head], with one group of the weight for each head. It is always precise. */
  batched_matmul: operation('rows', {
    weight: matrix.prefetched(),
    input: perRow('operand', 'weight.groups * weight.cols'),
    output: perRow(MATMUL_OUTPUT_FORMATS, 'weight.groups * weight.rows'),
  }),

  /** Everything between a layer's first projections and its second: the norms, RoPE on keys, and the cache writes. */
  mla_store_kv: operation('rows', {
    rows,
    cosSin,
    epsilon: float,
    weight: buffer('f32').prefetched(),
    input: perRow('f32', 'weight.width + cos_sin.width'),
    /** cache[slot] = [rms(latent) * weight | rope(the rest), interleaved]. */
    cache: buffer(KEY_FORMATS, 'input.width'),
    /** output = rms(input) * weight. */
    query: struct({
      input: perRow('f32'),
      weight: buffer('f32', 'input.width').prefetched(),
      output: perRow('operand', 'input.width'),
    }).optional(),
    /** cache[slot] = layer_norm(input, epsilon 1e-6) * weight + bias, with RoPE on its first values. */
    index: struct({
      input: perRow('f32').require('input.width >= cos_sin.width', 'an index key should be at least as wide as cosSin'),
      weight: buffer('f32', 'input.width').prefetched(),
      bias: buffer('f32', 'input.width').prefetched(),
      ropeStyle,
      cache: buffer(KEY_FORMATS, 'input.width'),
      /**
       * The row that ends a pool stores, for each channel, the mean of its tokens' keys weighed by softmax over r of
       * (gates(r) + ape[r]). See kernels/pools.h.
       */
      pool: struct({
        poolSize: poolSize.require('cos_sin.width == 0', 'pooled keys take no RoPE'),
        gates: perRow('f32', 'input.width'),
        ape: buffer('f32', 'input.width').require('ape.rows == pool_size', 'ape should cover a pool').prefetched(),
        /** For each sequence, its latest tokens' `input` and `gates`, which a later step's pool may need. */
        recent: buffer('f32').require(
          'recent.width % (2 * input.width) == 0 && recent.width / (2 * input.width) >= pool_size + 3 * kMaxDrafts',
          'recent should hold a pool and three steps of drafts',
        ),
        /** A workspace that gets the keys too. */
        gathered: struct({ rows, cache: buffer(KEY_FORMATS, 'input.width') }).optional(),
      }).optional(),
    }).optional(),
    /** Only the rank's own keys are stored. */
    shards: shards.optional(),
  }),

  /**
   * The indexer. A row that sees more tokens than the selection is wide gets the cache slots of those with the best
   * score(t) = sum over heads j of headWeights[j] * relu(rope(queries[j]) . cache[t]), ties to the lower position, in
   * order of position. Other rows' selections are unspecified. A collective: ranks may partition the rows. With pools, the
   * same holds of the finished pools in place of tokens.
   */
  indexer_top_k: operation('rows', {
    paging,
    poolSize: pagedPoolSize,
    cosSin,
    ropeStyle,
    headWeights: perRow('f32'),
    cache: buffer(KEY_FORMATS),
    queries: perRow('f32', 'head_weights.width * cache.width'),
    selection: perRow('i32'),
    /** It then covers the rows before the step's `gatheredFrom`, and gives `paging`'s slots in any order. */
    shards: shards.optional(),
  }),

  /** Absorbed MLA: output[head] = sum over t of softmax(scale * [qAbsorbed | rope(qRope)] . cache[t]) latent[t]. */
  mla_attention: operation('rows', {
    paging,
    cosSin,
    cache: buffer(KEY_FORMATS).require('cache.width > cos_sin.width', 'cache should be wider than cosSin'),
    kvLoraRank: derived('cache.width - cos_sin.width'),
    qAbsorbed: perRow('f32').require('q_absorbed.width % kv_lora_rank == 0', 'qAbsorbed should be whole heads'),
    heads: derived('q_absorbed.width / kv_lora_rank'),
    /** Before RoPE, interleaved. */
    qRope: perRow('f32', 'heads * cos_sin.width'),
    /**
     * Used by rows that see more tokens, or finished pools, than it is wide. With pools they attend to the unfinished one
     * too. The other rows attend to every position up to their own.
     */
    selection: perRow('i32').optional(),
    poolSize: pagedPoolSize,
    scale: float,
    /** Zeros for padding. */
    output: perRow('operand', 'heads * kv_lora_rank'),
  }),

  /** `mla_attention` over a sharded cache, for the rows before the step's `gatheredFrom`. A collective. */
  mla_shard_attention: operation('rows', {
    paging,
    shards,
    cosSin,
    cache: buffer(KEY_FORMATS).require('cache.width > cos_sin.width', 'cache should be wider than cosSin'),
    kvLoraRank: derived('cache.width - cos_sin.width'),
    /** Of any rank. */
    maxHeads: integer(1, MAX_HEADS),
    /** Of `paging`'s slots. */
    selection: perRow('i32').optional(),
    poolSize: pagedPoolSize,
    scale: float,
    /** Absent on a rank with no heads, which still attends for the others. */
    own: struct({
      qAbsorbed: perRow('f32').require(
        'q_absorbed.width % kv_lora_rank == 0 && q_absorbed.width <= max_heads * kv_lora_rank',
        'qAbsorbed should be whole heads, and at most maxHeads',
      ),
      heads: derived('q_absorbed.width / kv_lora_rank'),
      qRope: perRow('f32', 'heads * cos_sin.width'),
      output: perRow('operand', 'heads * kv_lora_rank'),
    }).optional(),
  }),

  /**
   * Kimi Delta Attention, between its projections. For each head, with S as [key, value]:
   *
   *   q, k, v = silu(a causal convolution of `queries`, `keys`, `values`), with |k| = 1 and |q| = headDim^-0.5
   *   g = gateBound * sigmoid(-rates * (forget + forgetBias)),  b = sigmoid(beta)
   *   S = diag(exp g) S;  S += b k (v - S^T k)^T;  output = rms(S^T q) * norm * sigmoid(gate)
   *
   * kernels/kda.h has the layouts of the three buffers that outlive a step.
   */
  kda: operation('rows', {
    step,
    rows,
    runs,
    norm: buffer('f32')
      .require('norm.width > 0 && norm.width % 32 == 0', 'a head should be a multiple of 32 wide')
      .prefetched(),
    headDim: derived('norm.width'),
    epsilon: float,
    beta: perRow('f32'),
    heads: derived('beta.width'),
    queries: perRow('f32', 'heads * head_dim'),
    keys: perRow('f32', 'queries.width'),
    values: perRow('f32', 'queries.width'),
    forget: perRow('f32', 'queries.width'),
    gate: perRow('f32', 'queries.width'),
    gateBound: float,
    /** Which of the model's heads is the rank's first. The weights that follow are for all of them. */
    firstHead: integer(0, MAX_HEADS),
    rates: buffer('f32').require('rates.width >= first_head + heads', 'rates should cover the heads').prefetched(),
    forgetBias: buffer('f32', 'rates.width * head_dim').prefetched(),
    /** [channels, taps], with the oldest input's tap first. */
    convolutions: list(struct({ taps: buffer('f32') })).require(
      'convolutions.size() == 3 && std::ranges::all_of(convolutions, [&](const auto& it) { return it.taps.rows == forget_bias.width && it.taps.width > 0 && it.taps.width == convolutions[0].taps.width; })',
      'queries, keys and values should each have a convolution of every channel',
    ),
    taps: derived('convolutions[0].taps.width'),
    state: buffer('f32', 'heads * head_dim * (head_dim + 3 * (taps - 1))'),
    snapshots: buffer('f32', 'state.width').optional(),
    pending: buffer('f32').require(
      'pending.rows == state.rows && pending.width > 0 && pending.width % (heads * 4 * (head_dim + 1)) == 0',
      'pending should hold whole positions for each sequence',
    ),
    /** Zeros for padding. */
    output: perRow('operand', 'queries.width'),
  }),

  /** Adds the biases, normalises each query head and key head, applies RoPE to their first values, and fills the cache. */
  gqa_store_kv: operation('rows', {
    rows,
    queries: perRow('f32'),
    heads: headGroups,
    cosSin: cosSin.require(
      'cos_sin.width <= heads.width && cos_sin.width % 8 == 0',
      "cosSin's width should be a multiple of 8, and no wider than a head",
    ),
    ropeStyle,
    keys: perRow('f32', 'heads.key_count() * heads.width'),
    values: perRow('f32', 'keys.width'),
    /** Each is for all of the model's heads. */
    biases: struct({
      key: buffer('f32').require(
        'key.width >= heads.first_key() * heads.width + keys.width',
        'the biases should cover the heads',
      ),
      value: buffer('f32', 'key.width'),
      query: buffer('f32', 'key.width * heads.group_size'),
    }).optional(),
    /** The weights of RMS norms. */
    norms: struct({
      query: buffer('f32', 'heads.width'),
      key: buffer('f32', 'heads.width'),
      epsilon: float,
    }).optional(),
    /** The finished queries; unspecified for padding. */
    output: perRow('f32', 'queries.width'),
    /** Each head's key and then its value. */
    cache: buffer('f16', '2 * keys.width'),
  }),

  /** GQA: output[head] = sum over positions t up to the row's own of softmax(scale * queries[head] . key[t]) value[t]. */
  gqa_attention: operation('rows', {
    paging,
    queries: perRow('f32'),
    heads: headGroups,
    cache: buffer('f16', '2 * heads.key_count() * heads.width'),
    scale: float,
    /** Zeros for padding. */
    output: perRow('operand', 'queries.width'),
  }),

  /**
   * In float32: p = gate(weight input), and the experts with the best p + bias are chosen, ties to the lowest id. With
   * several groups, only the `groupsUsed` best may be chosen from: a group scores the sum of its best two p + bias under
   * a sigmoid gate and its best one under softmax. weights = scale * p, over (sum of chosen p + 1e-20) if `normalize`.
   */
  route: operation('rows', {
    rows,
    /** [experts, hidden]. */
    weight: buffer('f32').prefetched(),
    input: perRow('f32', 'weight.width'),
    bias: buffer('f32', 'weight.rows').prefetched().optional(),
    gate: oneOf('RouterGate', ['sigmoid', 'softmax']),
    groups: integer(1, 'weight.rows').require('weight.rows % groups == 0', 'groups should divide the experts'),
    groupsUsed: integer(1, 'groups'),
    normalize: boolean,
    scale: float,
    /** Best first: -1 for padding, and distinct valid ids otherwise, even from an input that is not finite. */
    experts: perRow('i32').require(
      'experts.width <= weight.rows / groups * groups_used',
      'more experts are used than can be chosen from',
    ),
    weights: perRow('f32', 'experts.width'),
  }),

  /** MLP or MoE: output = dense(input) + sum over a row's experts of weight * (this rank's units of that expert). */
  fused_moe: operation('rows', {
    input: perRow('operand'),
    output: perRow('f32', 'input.width'),
    /** What every row uses: this rank's slice of a dense layer or of the shared expert. */
    dense: gatedUnits.require('dense.gate.groups == 1', 'dense should be one unit').prefetched().optional(),
    routed: struct(
      {
        /** Expert e is units firstUnit[e] up to firstUnit[e + 1]: none, one or several. */
        firstUnit: integers.require(
          'first_unit.size() > 1 && first_unit[0] == 0 && std::ranges::is_sorted(first_unit) && first_unit.back() == gate.groups',
          'firstUnit should rise from 0 to the number of units',
        ),
        experts: perRow('i32'),
        weights: perRow('f32', 'experts.width'),
      },
      { base: gatedUnits },
    )
      .optional()
      .require('dense || routed', 'there should be dense or routed units'),
    /** Only the rows that this step's outputs name are read afterwards. A device may give zeros for the others. */
    onlyOutputsOf: step.optional(),
  }),

  /** output[o] = input[the row of the step's output o]; zeros for padding. */
  pick_outputs: operation('outputs', {
    step,
    input: perRow('operand'),
    output: perOutput('operand', 'input.width'),
    /** Its last words receive a checksum of each output's row, for the ranks to compare. */
    results: results.optional(),
  }),

  /**
   * For each of the step's outputs: mask, logit bias, bans, penalties, then argmax, or temperature, min_p, top_k (ties at
   * the cut stay), top_p and a sample. Every rank gets the same results and the same `lastSampled`. A collective.
   */
  sample: operation('outputs', {
    step,
    paging,
    tokenCache,
    logits: perOutput('f32'),
    /** Rank i holds the logits of tokens firstToken[i] up to firstToken[i + 1], and at least one. */
    firstToken: integers.require(
      'first_token.size() > 1 && first_token[0] == 0 && std::ranges::adjacent_find(first_token, std::greater_equal()) == first_token.end()',
      'firstToken should rise from 0',
    ),
    /** Which values the results report: before or after masks, logit bias, penalties, temperature and cuts. */
    mode: oneOf('LogprobsMode', ['raw_logprobs', 'raw_logits', 'processed_logprobs', 'processed_logits']),
    lastSampled,
    results,
  }),

  /** Gives every row the token that follows it. Then sets up the first draft pass, on each sequence's last accepted row. */
  accept_drafts: operation('step', {}, draftState),

  /** Copies `sampled`, the results of a pass's `sample`, to the step's results, and sets up the next pass on them. */
  next_draft: operation('step', { sampled: perOutput('i32', OutputResult.size) }, draftState),

  /** Finds each sequence's last accepted token, and makes the step's drafts from its own tokens: see kernels/lookup.h. */
  look_up_drafts: operation('outputs', {
    step,
    paging,
    tokenCache,
    results,
    carried,
    /** How many of a sequence's last tokens must have come before, and how many are compared. */
    minNgram: integer(1),
    maxNgram: integer('min_ngram'),
  }),

  /** output = the columns from `firstColumn` of [rms(embedding) * its weight | rms(hidden) * its weight]; zeros for padding. */
  mtp_concat: operation('step', {
    rows,
    /** The row of `hidden` that each row reads; its own by default. */
    sources: perRow('i32', 1).optional(),
    hidden: perRow('f32'),
    hiddenWeight: buffer('f32', 'hidden.width'),
    embedding: perRow('f32', 'hidden.width'),
    embeddingWeight: buffer('f32', 'hidden.width'),
    epsilon: float,
    output: perRow('operand'),
    firstColumn: integer(0, '2 * hidden.width - output.width').require(
      'first_column % 32 == 0 && hidden.width % 32 == 0',
      "firstColumn and the states' width should be multiples of 32",
    ),
  }),
};
