// A GPU's settings: those that flags fix, and the defaults of the others.
import type { Tuning } from '../../addon/types.js';
import { MIB } from '../../units.js';
import type { AutotuneRequest } from '../../worker/rank-types.js';
import type { EngineConfig } from '../config/config.js';

export const DEFAULT_TUNING = {
  // What an RTX PRO 6000 reads while a one-row all-reduce crosses PCIe.
  prefetchBytes: 8 * MIB,
  prefetchStride: 128,
  dependentLaunch: true,
  // Halves read each expert twice, which by GLM-5's roofline costs as much as the all-reduces of about 500 rows.
  overlapRows: 1024,
} as const satisfies Tuning;

export function tuningRequest(parallel: EngineConfig['parallel']): AutotuneRequest {
  const { weightPrefetchMib: mib, weightPrefetchStride, dboPrefillTokenThreshold, enableDbo } = parallel;
  const hasPeers = parallel.tensorParallelSize > 1;
  const timesRoutes = hasPeers && ['auto', 'peer', 'host'].includes(parallel.allReduce);
  const isOpen: Record<keyof Tuning, boolean> = {
    prefetchBytes: mib === undefined,
    prefetchStride: weightPrefetchStride === undefined && mib !== 0,
    dependentLaunch: parallel.dependentLaunch === 'auto',
    overlapRows: hasPeers && enableDbo && dboPrefillTokenThreshold === undefined,
    decodeRoute: timesRoutes,
    prefillRoute: timesRoutes,
  };
  return {
    defaults: {
      prefetchBytes: mib === undefined ? DEFAULT_TUNING.prefetchBytes : mib * MIB,
      prefetchStride: weightPrefetchStride ?? DEFAULT_TUNING.prefetchStride,
      dependentLaunch: parallel.dependentLaunch !== 'off',
      overlapRows: enableDbo ? (dboPrefillTokenThreshold ?? DEFAULT_TUNING.overlapRows) : undefined,
    },
    open: (Object.keys(isOpen) as (keyof Tuning)[]).filter((name) => isOpen[name]),
    seconds: parallel.autotuneSeconds,
  };
}
