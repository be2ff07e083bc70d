// What offloading experts takes and costs, and how much of it would make a model fit.
import { type ExpertOffload, LINK_RATE } from '../../model/expert-offload.js';
import type { StepLimits } from '../../model/limits.js';
import { GIB, inUnits, MIB } from '../../units.js';
import type { EngineConfig } from '../config/config.js';
import { askedCache, type Card, type ModelFootprint, offloadsOf, roomFor } from './memory-plan.js';
import { withRecurrentState } from './recurrent.js';

/** Of an RTX PRO 6000, in bytes a second. */
export const GPU_BANDWIDTH = 1.5e12;

/** Without `--max-model-len`, the advice leaves room for an agent's context. */
const ADVISED_TOKENS = 131_072;
/** Of a GPU, for what only a rank can know: the driver's memory, scratch memory and rounding. */
const UNPLANNED = { share: 0.04, leastBytes: 64 * MIB };

export interface OffloadCost {
  /** Over all ranks. */
  readonly hostBytes: number;
  /** Of the routed experts, on the rank that offloads most. */
  readonly share: number;
  /** The time that reading one token's weights takes: with no miss, and with experts chosen evenly. */
  readonly floorSeconds: Readonly<Record<'best' | 'even', number>>;
}

export interface OffloadAdvice extends OffloadCost {
  readonly flags: string;
}

export function costOf(
  offloads: readonly (ExpertOffload | undefined)[],
  bandwidth: number = GPU_BANDWIDTH,
): OffloadCost | undefined {
  const some = offloads.filter((offload) => offload !== undefined);
  if (some.length === 0) return undefined;
  const most = (of: (offload: ExpertOffload) => number): number => Math.max(...some.map(of));
  const even = most(({ readBytes }) => readBytes.resident / bandwidth + readBytes.absent / LINK_RATE);
  const canHit = most(({ share }) => share) < 1;
  return {
    hostBytes: some.reduce((sum, { hostBytes }) => sum + hostBytes, 0),
    share: most(({ share }) => share),
    floorSeconds: {
      best: canHit ? most(({ readBytes }) => readBytes.resident + readBytes.absent) / bandwidth : even,
      even,
    },
  };
}

export function describeCost({ hostBytes, share, floorSeconds: { best, even } }: OffloadCost): string {
  const [least, most] = [best, even].map((seconds) => `${(1000 * seconds).toPrecision(3)} ms`);
  const floor = best < even ? `${least} if no choice misses, and ${most} if experts are chosen evenly` : most;
  return `${Math.round(100 * share)}% of the routed experts lie in ${inUnits(hostBytes)} of host memory, and a token's floor is ${floor}`;
}

/** To two digits. */
function roundedUp(value: number): number {
  const step = 10 ** (Math.floor(Math.log10(value)) - 1);
  return Number((Math.ceil(value / step) * step).toPrecision(2));
}

/** `limits` have all the sequences that are asked for. Undefined if the model would not fit even with no experts. */
export function adviseOffload(
  config: EngineConfig,
  model: ModelFootprint,
  limits: StepLimits,
  gpus: readonly Card[],
  bandwidth?: number,
): OffloadAdvice | undefined {
  const pageBytes = limits.pageSize * model.cacheBytesPerToken;
  const isAuto = config.model.maxModelLen === 'auto';
  const { given } = askedCache(config.cache, pageBytes);
  const pages = given ?? Math.ceil(Math.min(limits.length, isAuto ? ADVISED_TOKENS : Infinity) / limits.pageSize);
  const unplanned = Math.max(UNPLANNED.leastBytes, ...gpus.map(({ memory }) => UNPLANNED.share * memory));
  const wanted = pages * pageBytes + unplanned;
  for (let { cpuOffloadGb } = config.cache; ; ) {
    const tried = { ...config, cache: { ...config.cache, cpuOffloadGb } };
    const room = roomFor(tried, model, withRecurrentState(tried, model, limits, gpus, 0), gpus, 0).bytes;
    const cost = costOf(offloadsOf(model, tried.cache), bandwidth);
    if (room >= wanted) return cost && { ...cost, flags: `--cpu-offload-gb ${cpuOffloadGb}` };
    if (cpuOffloadGb * GIB > Math.max(...model.weightBytes(gpus.length))) {
      const fits = room >= (given ?? (isAuto ? 1 : pages)) * pageBytes;
      return cost && fits ? { ...cost, flags: '--cpu-moe' } : undefined;
    }
    cpuOffloadGb = roundedUp(1.001 * cpuOffloadGb + (wanted - room) / GIB);
  }
}
