import type { AllReduceChoice, Device } from '../../../src/addon/types.js';
import { addon, openCpu, openCuda, using } from '../../support/kernels.js';
import { type RankContext, type RankOptions, runRanks } from '../../support/ranks.js';

export interface DeviceChoice {
  readonly kind: 'cpu' | 'cuda';
  readonly allReduce?: AllReduceChoice;
  readonly pull?: boolean;
  readonly ncclLibrary?: string;
  readonly overlapRows?: number;
  readonly prefetchBytes?: number;
  /** How many GPUs the ranks are spread over; all by default. */
  readonly gpus?: number;
}

export const CPU: DeviceChoice = { kind: 'cpu' };
export const GPUS: DeviceChoice = { kind: 'cuda' };

/** The virtual GPU's sanitizer, for the ranks' environment. */
export const CHECKED = { OCTAVO_EMULATOR_CHECKS: 'all' };

/** A rank's device. Where there are fewer GPUs than ranks, the ranks share them. */
export function openRank({ tpGroup, rank }: RankContext, { kind, gpus, ...exchange }: DeviceChoice): Device {
  if (kind === 'cpu') return openCpu({ tpGroup, threads: 1 + (rank % 2) });
  const ordinal = rank % Math.min(gpus ?? Infinity, addon.listGpus().length);
  return openCuda({ tpGroup, ordinal, ...exchange });
}

export type Work<Input, Result> = (device: Device, context: RankContext, input: Input) => Result;

interface Job {
  readonly module: string;
  readonly name: string;
  readonly input: unknown;
  readonly choices: readonly DeviceChoice[];
}

export async function workOnRank(context: RankContext, { module, name, input, choices }: Job): Promise<unknown[]> {
  const work = (await import(module))[name] as Work<unknown, unknown>;
  return choices.map((choice) => using(openRank(context, choice), (device) => work(device, context, input)));
}

/** Runs `work`, which `module` exports, on one group with each choice of devices in turn: results[choice][rank]. */
export async function onEachChoice<Input, Result>(
  ranks: number,
  choices: readonly DeviceChoice[],
  [module, work]: readonly [URL, Work<Input, Result>],
  input: Input,
  options: RankOptions = {},
): Promise<Result[][]> {
  const job: Job = { module: module.href, name: work.name, input, choices };
  const env = { ...CHECKED, ...options.env };
  const byRank = await runRanks<Result[]>(ranks, import.meta.url, 'workOnRank', job, { ...options, env });
  return choices.map((_, choice) => byRank.map((results) => results[choice] as Result));
}
