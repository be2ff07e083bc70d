// What passes between the main thread and the scheduler's.
import { COUNTER_NAMES } from '../counters.js';
import type { KvEvent } from '../scheduler/kv-events.js';
import type { DiskJob } from '../scheduler/offload/types.js';
import type { ScheduledRequest, SchedulerSettings } from '../scheduler/types.js';
import type { ConstraintModule, ProfilePlan } from '../types.js';

export interface ThreadSettings {
  readonly scheduler: SchedulerSettings;
  readonly ranks: number;
  readonly ringFd: number;
  readonly constraints: ConstraintModule | undefined;
}

export type Command =
  /** The requests' ids count up from `id`. */
  | { readonly type: 'add'; readonly id: number; readonly requests: readonly ScheduledRequest[] }
  | { readonly type: 'stop'; readonly id: number; readonly sample: number }
  | { readonly type: 'cancel' | 'pause' | 'resume'; readonly id: number; readonly count: number }
  | { readonly type: 'reset' }
  | { readonly type: 'disk'; readonly id: number; readonly ok: boolean }
  /** Asks to be told once all that is cached has reached the tiers. */
  | { readonly type: 'flush' }
  | { readonly type: 'start profile'; readonly plan: ProfilePlan }
  | { readonly type: 'stop profile' }
  /** The workers have failed. No step is planned until the new workers' ring is attached. */
  | { readonly type: 'detach'; readonly cause: string }
  | { readonly type: 'attach'; readonly ringFd: number; readonly cachePages: number };

export type Notice =
  | { readonly type: 'ready' | 'reset' | 'detached' | 'profiled' | 'flushed' }
  | { readonly type: 'disk'; readonly jobs: readonly DiskJob[] }
  | { readonly type: 'kv events'; readonly events: readonly KvEvent[] }
  | { readonly type: 'failed'; readonly id: number; readonly message: string; readonly byUser: boolean };

/** A batch is one array of numbers, as that crosses threads far more cheaply than objects do. */
export type ThreadMessage = Float64Array | Notice;

/** A batch opens with these: the time in seconds of `process.uptime`, the gauges, and the counts since the last batch. */
export const HEADER_FIELDS = [
  'time',
  'stepsInFlight',
  'runnableSequences',
  'running',
  'waiting',
  'cacheUsage',
  'hostUsage',
  'diskUsage',
  ...COUNTER_NAMES,
] as const;

export type BatchHeader = Record<(typeof HEADER_FIELDS)[number], number>;

/**
 * Records follow, each a kind and then its fields. Logprobs are a token, its logprob and rank, the counts of top tokens
 * and of logprob token ids, and a token and a value for each of those.
 */
export const RecordKind = {
  /** Rows, then each rank's seconds. */
  step: 0,
  /** Request. */
  started: 1,
  /** Request, logprobs. */
  promptLogprob: 2,
  /** Request, cached tokens. */
  promptRead: 3,
  /** Request, sample, finish, logprobs. */
  token: 4,
  /** Request, sample. */
  empty: 5,
  /** Request, drafts checked, drafts accepted. */
  drafts: 6,
  /** Request. */
  preempted: 7,
} as const;

export const FINISHES = [undefined, 'stop', 'length'] as const;
