// The types of the operations that schema/operations.ts declares.
import type { Infer } from './schema/fields.js';
import type { draftState, gatedUnits, headGroups, OPERATIONS, paging, pairing } from './schema/operations.js';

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
export type Pairing = Infer<typeof pairing>;
export type HeadGroups = Infer<typeof headGroups>;
export type GatedUnits = Infer<typeof gatedUnits>;
export type DraftState = Infer<typeof draftState>;
export type Projection = OperationOf<'project'>['parts'][number];
export type LogprobsMode = Sample['mode'];
export type MatchLengths = Pick<OperationOf<'look_up_drafts'>, 'leastMatch' | 'mostMatch'>;

export type BeginStep = OperationOf<'begin_step'>;
export type Embed = OperationOf<'embed'>;
export type StoreKeys = OperationOf<'store_keys'>;
export type SelectKeys = OperationOf<'select_keys'>;
export type Attend = OperationOf<'attend'>;
export type StoreGrouped = OperationOf<'store_grouped'>;
export type AttendGrouped = OperationOf<'attend_grouped'>;
export type Route = OperationOf<'route'>;
export type FeedForward = OperationOf<'feed_forward'>;
export type Sample = OperationOf<'sample'>;

/** Only a program that drafts has these. */
export type DraftOperation = OperationOf<'accept_drafts' | 'next_draft' | 'look_up_drafts' | 'join_states'>;
