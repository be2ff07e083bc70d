// The types of the operations that schema/operations.ts declares.
import type { Infer } from './schema/fields.js';
import type { draftState, gatedUnits, headGroups, OPERATIONS, paging, ropeStyle, shards } from './schema/operations.js';

type Schemas = typeof OPERATIONS;

export type OperationOf<Kind extends keyof Schemas> = Kind extends unknown
  ? { readonly kind: Kind } & Infer<Schemas[Kind]['struct']>
  : never;

export type Operation = OperationOf<keyof Schemas>;

export type NamedOperation = Operation & {
  /** Such as `blk.3.attend`. It appears in errors. */
  readonly name: string;
  /** These run after all the others, once for each of the step's draft passes. */
  readonly drafting?: boolean | undefined;
};

export type Paging = Infer<typeof paging>;
export type Shards = Infer<typeof shards>;
export type RopeStyle = Infer<typeof ropeStyle>;
export type HeadGroups = Infer<typeof headGroups>;
export type GatedUnits = Infer<typeof gatedUnits>;
export type DraftState = Infer<typeof draftState>;
export type Projection = OperationOf<'matmul'>['parts'][number];
export type LogprobsMode = Sample['mode'];
export type MatchLengths = Pick<OperationOf<'look_up_drafts'>, 'minNgram' | 'maxNgram'>;

export type BeginStep = OperationOf<'begin_step'>;
export type Embed = OperationOf<'embed'>;
export type GatherKv = OperationOf<'gather_kv'>;
export type MlaStoreKv = OperationOf<'mla_store_kv'>;
export type IndexerTopK = OperationOf<'indexer_top_k'>;
export type MlaAttention = OperationOf<'mla_attention'>;
export type MlaShardAttention = OperationOf<'mla_shard_attention'>;
export type Kda = OperationOf<'kda'>;
export type HyperNorm = OperationOf<'hyper_norm'>;
export type GqaStoreKv = OperationOf<'gqa_store_kv'>;
export type GqaAttention = OperationOf<'gqa_attention'>;
export type Route = OperationOf<'route'>;
export type FusedMoe = OperationOf<'fused_moe'>;
export type Sample = OperationOf<'sample'>;

/** Only a program that drafts has these. */
export type DraftOperation = OperationOf<'accept_drafts' | 'next_draft' | 'look_up_drafts' | 'mtp_concat'>;
