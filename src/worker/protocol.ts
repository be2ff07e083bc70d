// What passes between the supervisor and a worker outside the ring.
import type { RankSettings, RankSummary } from './rank-types.js';

/** The descriptors that a worker inherits. */
export const WorkerFd = { tpGroup: 3, ring: 4, status: 5, hostTier: 6 } as const;

/** A worker's one argument, as JSON. */
export interface WorkerLaunch {
  readonly serverPid: number;
  readonly settings: RankSettings;
}

/** A line of JSON on the status descriptor. */
export type WorkerStatus =
  | { readonly type: 'loading'; readonly bytes: number }
  | { readonly type: 'ready'; readonly summary: RankSummary }
  | { readonly type: 'failed'; readonly message: string; readonly byUser: boolean; readonly cacheTooSmall: boolean };
