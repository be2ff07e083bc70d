// The reference of each kind of operation. A check takes only buffers from the operation: weights come from the file by
// name, and sizes, scales and pairings from the model, so an operation that was given the wrong ones is found out.
import type { DraftOperation, Operation } from '../../addon/ops.js';
import { checkAttend, checkSelectKeys, checkStoreKeys } from './attention.js';
import { checkFeedForward } from './feed-forward.js';
import { checkAttendGrouped, checkStoreGrouped } from './grouped-attention.js';
import { checkEmbed, checkProject, checkProjectHeads } from './products.js';
import { checkReduceNorm } from './reduce-norm.js';
import { checkRoute } from './route.js';
import type { Check } from './site.js';
import { checkBeginStep, checkPickOutputs, checkSample } from './step-ends.js';

/** The draft block only guesses, so it cannot make a token wrong. Its weights and kernels are checked, not its steps. */
export type TracedOperation = Exclude<Operation, DraftOperation>;

export const CHECKS: { readonly [Op in TracedOperation as Op['kind']]: Check<Op> } = {
  begin_step: checkBeginStep,
  embed: checkEmbed,
  reduce_norm: checkReduceNorm,
  project: checkProject,
  project_heads: checkProjectHeads,
  store_keys: checkStoreKeys,
  select_keys: checkSelectKeys,
  attend: checkAttend,
  store_grouped: checkStoreGrouped,
  attend_grouped: checkAttendGrouped,
  route: checkRoute,
  feed_forward: checkFeedForward,
  pick_outputs: checkPickOutputs,
  sample: checkSample,
};
