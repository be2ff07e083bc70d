// Constraints that allow everything, and take as long over it, or fail, as their description says.
import { setTimeout as sleep } from 'node:timers/promises';
import { UserError } from '../../dist/errors.js';

let making = 0;

export default (settings) =>
  async ({ makeMs = 0, acceptMs = 0, refuse = false, alone = false }, signal) => {
    if (alone && making > 0) throw new Error('another constraint is still being made');
    making++;
    await sleep(makeMs, undefined, { signal }).finally(() => making--);
    if (refuse) throw new UserError(settings.refusal);
    return { fillMask: () => false, accept: () => sleep(acceptMs), dispose: () => {} };
  };
