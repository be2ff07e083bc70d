// Constraints that allow everything, and take as long over it, or fail, as their description says.
import { setTimeout as sleep } from 'node:timers/promises';
import { UserError } from '../../dist/errors.js';

export default (settings) =>
  async ({ makeMs = 0, acceptMs = 0, refuse = false }) => {
    await sleep(makeMs);
    if (refuse) throw new UserError(settings.refusal);
    return { fillMask: () => false, accept: () => sleep(acceptMs), dispose: () => {} };
  };
