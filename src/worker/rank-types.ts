// The boundary between a worker process and the model that it runs.
import type { LogprobsMode, MatchLengths } from '../addon/ops.js';
import type {
  CacheFormat,
  CopyWords,
  Device,
  DeviceOptions,
  OperationTime,
  ProcessGroupOptions,
  Tuning,
} from '../addon/types.js';
import type { ExpertTraffic } from '../channel/ring.js';
import type { OffloadRequest } from '../model/expert-offload.js';
import type { IndexPattern } from '../model/index-pattern.js';
import type { StepLimits } from '../model/limits.js';
import type { TpRank } from '../model/partition.js';

/** A fixed number of pages, or what is left of this share of the GPU's memory. */
export type CacheSize = { readonly pages: number } | { readonly utilization: number; readonly maxPages: number };

export interface AutotuneRequest {
  readonly defaults: Tuning;
  /** The settings that no flag has fixed. */
  readonly open: readonly (keyof Tuning)[];
  readonly seconds: number;
}

/** The seconds that a decoding step of so many rows takes, and one draft pass for so many sequences. */
export type StepTimes = Readonly<Record<'rows' | 'trunk' | 'draft', number>>;

export interface Tuned {
  readonly tuning: Tuning;
  /** By rising rows. */
  readonly stepTimes?: readonly StepTimes[] | undefined;
  /** How long the tuning took. */
  readonly seconds: number;
}

/** Plain JSON, the same for every rank but for `tpGroup.rank`, the GPU and `cpus`. */
export interface RankSettings {
  readonly modelPath: string;
  readonly tpGroup: ProcessGroupOptions;
  readonly device: DeviceOptions;
  /** The processors of the GPU's NUMA node, where the machine has others too. */
  readonly cpus?: readonly number[] | undefined;
  readonly limits: StepLimits;
  readonly cache: CacheSize;
  readonly cacheFormat?: CacheFormat | undefined;
  readonly indexPattern?: IndexPattern | undefined;
  /** A cache of fewer pages is an error, raised before any weight is read. */
  readonly minPages: number;
  readonly logprobsMode: LogprobsMode;
  /** Where the parts of a profile go. */
  readonly traceFolder?: string | undefined;
  /** Whether the model's MTP block is loaded, and runs after every step. */
  readonly draftBlock?: boolean | undefined;
  /** Present where prompt lookup runs after every step instead. */
  readonly lookup?: MatchLengths | undefined;
  readonly autotune?: AutotuneRequest | undefined;
  readonly hasHostTier?: boolean | undefined;
  readonly expertOffload?: OffloadRequest | undefined;
}

export const tpRankOf = ({ tpGroup }: RankSettings): TpRank => ({ rank: tpGroup.rank, ranks: tpGroup.size });

/** Bytes of a rank's device, by use. */
export type RankMemory = Readonly<Record<'weights' | 'cache' | 'activations' | 'graphs', number>>;

export interface RankSummary {
  readonly device: string;
  /** The same on every rank. */
  readonly cachePages: number;
  readonly memory: RankMemory;
  /** The same on every rank. */
  readonly warning?: string | undefined;
  readonly tuned?: Tuned | undefined;
}

/** One rank's share of the model, loaded. Every rank must be given the same steps in the same order. */
export interface Rank {
  readonly summary: RankSummary;
  /** As `Device.submit`. */
  submit(step: Int32Array, profiled?: boolean, pauses?: boolean): void;
  readonly resume: Device['resume'];
  readonly isIdle: Device['isIdle'];
  /** As `Device.collect`. Every rank gets the same results. */
  collect(results: Int32Array): void;
  operationTimes(): OperationTime[];
  /** Where experts are offloaded: what has been counted since the last call. */
  takeExpertTraffic?(): ExpertTraffic;
  /** As `Device.startCopier`, for the host tier in that region. */
  startCopier(fd: number, words: CopyWords): void;
}

/** Loads a rank in lockstep with the others, and tells `progress` how many bytes of its weights are in. */
export type RankLoader = (settings: RankSettings, progress: (loadedBytes: number) => void) => Rank;
