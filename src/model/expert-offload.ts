// Which of a rank's routed experts start out in host memory. Every layer gives up the same share. An MTP block's stay
// on the GPU, since a step reads them once for each draft.
import { EXPERT_ROLES, type ExpertLayer, type ExpertMatrices } from '../addon/types.js';
import { stepBytes } from './memory.js';
import type { Model } from './model.js';
import type { ShardPlan, WeightShare } from './shard-plan.js';

/** The greater of the two is offloaded. */
export interface OffloadRequest {
  readonly bytes: number;
  /** As much as the experts of the model's first so many layers take. */
  readonly layers: number;
}

export interface OffloadedLayer extends ExpertLayer {
  /** Of the weights. */
  readonly names: ExpertMatrices<string>;
}

export interface ExpertOffload {
  readonly layers: readonly OffloadedLayer[];
  readonly streams: boolean;
  readonly hostBytes: number;
  /** What the GPU is spared: that, less the buffers for streaming. */
  readonly savedBytes: number;
  /** Of the trunk's routed experts. */
  readonly share: number;
  /** What one token reads of the GPU's memory and of the host's, with experts chosen evenly. */
  readonly readBytes: Readonly<Record<'resident' | 'absent', number>>;
}

/** Streaming takes two layers' worth of the GPU, which a model of few layers could not spare. */
const MAX_STREAMING_SHARE = 0.25;

/** PCIe 5 x16, in bytes a second. */
export const LINK_RATE = 45e9;

const total = (values: readonly number[]): number => values.reduce((sum, value) => sum + value, 0);

/** The experts that a rank holds some of, grouped by their number of units. Only those of a group can change places. */
export function equalExperts(firstUnit: readonly number[]): Map<number, number[]> {
  const groups = new Map<number, number[]>();
  for (let expert = 0; expert + 1 < firstUnit.length; expert++) {
    const units = (firstUnit[expert + 1] as number) - (firstUnit[expert] as number);
    if (units > 0 && !groups.get(units)?.push(expert)) groups.set(units, [expert]);
  }
  return groups;
}

/** Undefined where not one expert would leave the GPU. */
export function planExpertOffload(model: Model, plan: ShardPlan, request: OffloadRequest): ExpertOffload | undefined {
  const held = model.network.layers.flatMap(({ weights = [] }, index) => {
    const names = weights.filter(({ split }) => split?.axis.experts).map(({ name }) => name);
    const shares = names.flatMap((name) => plan.weights.get(name) ?? []);
    return shares.length > 0 ? { index, names, shares, bytes: total(shares.map(({ bytes }) => bytes)) } : [];
  });
  const all = total(held.map(({ bytes }) => bytes));
  const ofFirstLayers = total(held.map(({ index, bytes }) => (index < request.layers ? bytes : 0)));
  const wanted = Math.min(all, Math.max(request.bytes, ofFirstLayers));
  const byRole = <Each>(values: readonly Each[]): ExpertMatrices<Each> =>
    Object.fromEntries(EXPERT_ROLES.map((role, at) => [role, values[at]])) as ExpertMatrices<Each>;

  // What rounding leaves of one group's share goes to the next.
  let [seen, hostBytes, largest] = [0, 0, 0];
  const layers = held.map(({ names, shares, bytes }): OffloadedLayer => {
    const { firstUnit = [], shape } = shares[0] as WeightShare;
    const before = hostBytes;
    const inHost = [...equalExperts(firstUnit)].flatMap(([units, experts]) => {
      const each = (units * bytes) / shape.groups;
      seen += each * experts.length;
      const count = Math.min(experts.length, Math.floor((Math.round(wanted * (seen / all)) - hostBytes) / each));
      hostBytes += count * each;
      return experts.slice(experts.length - count);
    });
    largest = Math.max(largest, hostBytes - before);
    return { ...byRole(shares.map((share) => share.shape)), names: byRole(names), firstUnit, inHost };
  });
  if (hostBytes === 0) return undefined;
  const streams = 2 * largest <= MAX_STREAMING_SHARE * hostBytes;
  const { trunk, expertShare } = stepBytes(model, plan);
  const readBytes = { resident: trunk.fixed + expertShare * (all - hostBytes), absent: expertShare * hostBytes };
  const savedBytes = hostBytes - (streams ? 2 * largest : 0);
  return { layers, streams, hostBytes, savedBytes, share: hostBytes / all, readBytes };
}
