// Turns a model file into one rank's programs. Everything that can be refused is refused before a weight is read.
import { loadAddon } from '../addon/load.js';
import type { NamedOperation } from '../addon/ops.js';
import type { Device, DeviceBuffer, GraphReport, ProcessGroup, Program } from '../addon/types.js';
import { StepHeader } from '../channel/layout.js';
import { messageOf, UserError } from '../errors.js';
import { blockBytesOf, blockLayoutOf, blockPartsOf, statePartsOf } from '../model/block-layout.js';
import { type ExpertOffload, planExpertOffload } from '../model/expert-offload.js';
import { forward, speculate } from '../model/forward.js';
import { bufferBytes, cacheShardsOf, fixedBuffers, pagedBuffers, shardBytes } from '../model/memory.js';
import { type Model, openModel } from '../model/model.js';
import { withMtp } from '../model/mtp-block.js';
import { planShard, type ShardPlan } from '../model/shard-plan.js';
import { GpuMemory } from './gpu-memory.js';
import { loadWeight } from './load-weight.js';
import { RankTensors } from './rank-tensors.js';
import { type Rank, type RankSettings, tpRankOf } from './rank-types.js';

export interface RankDevice {
  readonly tpGroup: ProcessGroup;
  readonly device: Device;
}

/** A loaded rank, with the parts that it is made of. */
export interface Shard {
  readonly rank: Rank;
  readonly model: Model;
  readonly plan: ShardPlan;
  readonly tensors: RankTensors;
  readonly offload: ExpertOffload | undefined;
  readonly passes: Passes;
  /** Again, as after the device has been tuned. */
  captureGraphs(): GraphReport;
}

interface CompiledPass {
  /** The trunk's, which decide every token. */
  readonly operations: readonly NamedOperation[];
  /** Those, and then those that draft. */
  readonly everyOperation: readonly NamedOperation[];
  readonly program: Program;
}

/** Gives the forward pass for a step whose positions are all below `longest`, and that may gather pages. */
type Passes = (longest: number, gathers?: boolean) => CompiledPass;

function compilePasses(
  device: Device,
  model: Model,
  plan: ShardPlan,
  tensors: RankTensors,
  settings: RankSettings,
): Passes {
  const { limits, logprobsMode, lookup } = settings;
  const shards = cacheShardsOf(model, tpRankOf(settings), limits.dcp);
  const snapshots = Boolean(limits.recurrent?.snapshots);
  const compile = (sparse: boolean, gathers: boolean): CompiledPass => {
    const pass = { pageSize: limits.pageSize, logprobsMode, sparse, shards, gathers, snapshots };
    const operations = forward(model, plan, tensors, pass);
    const everyOperation = [...operations, ...speculate(model, plan, tensors, pass, lookup)];
    try {
      return { operations, everyOperation, program: device.compile(everyOperation) };
    } catch (error) {
      throw new UserError(`${device.describe()} cannot run this model: ${messageOf(error)}`);
    }
  };
  const { topK = Number.POSITIVE_INFINITY } = model;
  const byLength = (gathers: boolean): Passes => {
    const dense = compile(false, gathers);
    const sparse = limits.length > topK ? compile(true, gathers) : dense;
    return (longest) => (longest > topK ? sparse : dense);
  };
  const plain = byLength(false);
  const gathering = shards ? byLength(true) : plain;
  return (longest, gathers) => (gathers ? gathering : plain)(longest);
}

function graphWarning({ wanted, captured, failure }: GraphReport): string | undefined {
  if (failure === undefined) return undefined;
  return `only ${captured} of ${wanted} CUDA graphs could be made (${failure}), so larger decoding steps will be slower`;
}

export function openRankDevice(settings: RankSettings): RankDevice {
  const addon = loadAddon();
  const tpGroup = addon.joinProcessGroup(settings.tpGroup);
  try {
    return { tpGroup, device: addon.openDevice({ ...settings.device, tpGroup }) };
  } catch (error) {
    // What keeps a device from opening, such as a broken link between GPUs, is a fault of the machine.
    throw new UserError(messageOf(error));
  }
}

/** `beforeWeights` is given the operations once they have compiled, and may throw. */
export function loadShard(
  settings: RankSettings,
  { tpGroup, device }: RankDevice,
  progress: (loadedBytes: number) => void,
  beforeWeights?: (operations: readonly NamedOperation[]) => void,
): Shard {
  const { limits, cache } = settings;
  const opened = openModel(settings.modelPath, settings.cacheFormat, settings.indexPattern);
  const model = settings.draftBlock ? withMtp(opened) : opened;
  const plan = planShard(model, tpRankOf(settings));
  const offload = settings.expertOffload && planExpertOffload(model, plan, settings.expertOffload);
  const weights = shardBytes(plan) - (offload?.savedBytes ?? 0);
  const bytes = { weights, activations: bufferBytes(fixedBuffers(model, plan, limits)) };
  const pageBytes = bufferBytes(pagedBuffers(model, plan, limits.pageSize, limits.dcp));

  const gpuMemory =
    settings.device.kind === 'cuda' ? new GpuMemory(device, tpGroup, settings.device.ordinal) : undefined;
  gpuMemory?.require(bytes.weights + bytes.activations);
  const tensors = new RankTensors(device, model, plan, limits, offload);
  const compileWithCache = (pages: number): Passes => {
    tensors.allocateCache(pages * limits.pageSize);
    return compilePasses(device, model, plan, tensors, settings);
  };
  // Scratch memory, the collectives' buffers and the graphs are made for one page first. A GPU's cache gets what is left.
  let cachePages = 'pages' in cache ? cache.pages : cache.maxPages;
  let passes = compileWithCache(gpuMemory ? 1 : cachePages);
  const captureGraphs = (): GraphReport =>
    device.captureGraphs([...new Set([passes(0).program, passes(limits.length).program])]);
  beforeWeights?.(passes(limits.length, true).everyOperation);
  let graphs = 0;
  if (gpuMemory) {
    graphs = gpuMemory.takenBy(captureGraphs);
    cachePages = gpuMemory.cachePages(settings, pageBytes, tensors.paged.length);
    passes = compileWithCache(cachePages);
  }
  const warning = graphWarning(captureGraphs());

  let loaded = 0;
  for (const { name } of model.weights) {
    const share = plan.weights.get(name);
    if (share) {
      loadWeight(device, tensors, name, share);
      loaded += share.bytes;
      progress(loaded);
    }
    // Ranks' shards lie in the same pages of the file. In lockstep, those are read once even if the file exceeds memory.
    tpGroup.exchange(0);
  }

  const rank: Rank = {
    summary: {
      device: device.describe(),
      cachePages,
      memory: { ...bytes, graphs, cache: cachePages * pageBytes },
      warning,
    },
    submit(step, profiled, pauses) {
      const { program } = passes(step[StepHeader.longest] as number, step[StepHeader.gatherCount] !== 0);
      device.submit(program, step, profiled, pauses);
    },
    resume: (step) => device.resume(step),
    isIdle: () => device.isIdle(),
    collect: (results) => device.collect(results),
    operationTimes: () => device.operationTimes(),
    startCopier(fd, words) {
      const [tp, pageSize] = [tpRankOf(settings), limits.pageSize / limits.dcp];
      const bound = <Part>(parts: Map<string, Part>): (Part & { buffer: DeviceBuffer })[] =>
        [...parts].map(([name, part]) => ({ ...part, buffer: tensors.buffer(name) }));
      const parts = bound(blockPartsOf(model, tp, pageSize));
      const stateParts = limits.recurrent?.snapshots ? bound(statePartsOf(model, tp)) : [];
      const blockBytes = blockBytesOf(blockLayoutOf(model), pageSize);
      device.startCopier({ fd, blockBytes, parts, stateParts, shards: limits.dcp, ...tp, ...words });
    },
  };
  return { rank, model, plan, tensors, offload, passes, captureGraphs };
}
