import type { DraftOperation, Operation } from '../addon/ops.js';
import * as checks from './ops/index.js';
import type { DraftCheck, OpCheck } from './types.js';

export const CHECKS: {
  readonly [Kind in Operation['kind']]: Kind extends DraftOperation['kind'] ? DraftCheck<Kind> : OpCheck<Kind>;
} = checks;
