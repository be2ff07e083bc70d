// The check that every start makes before a weight is read: a device that computes wrongly must not serve.
import type { Operation } from '../../addon/ops.js';
import type { Device } from '../../addon/types.js';
import { UserError } from '../../errors.js';
import type { RankSettings } from '../rank-types.js';
import { findBrokenKernel } from './kernels.js';
import { findBrokenLinks } from './links.js';

export function requireSoundDevice(device: Device, settings: RankSettings, operations: readonly Operation[]): void {
  const unheard = findBrokenLinks(device, settings.team);
  const fault =
    unheard.length > 0
      ? `it receives stale or wrong data from rank ${unheard.join(', ')}`
      : findBrokenKernel(device, settings, operations);
  if (!fault) return;
  const place = settings.device.kind === 'cuda' ? `GPU ${settings.device.ordinal}` : device.describe();
  throw new UserError(
    `rank ${settings.team.rank} on ${place} fails its self-check: ${fault}; run "octavo doctor" with the same flags`,
  );
}
