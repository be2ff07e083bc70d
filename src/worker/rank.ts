// Turns a model file into one rank's programs. Everything that can be refused is refused before a weight is read.
import { loadAddon } from '../addon/load.js';
import type { Device, Program } from '../addon/types.js';
import { StepHeader } from '../channel/layout.js';
import { messageOf, UserError } from '../errors.js';
import { activationShapes, cacheShapes, canBeSparse } from '../model/buffers.js';
import type { ModelConfig } from '../model/config.js';
import { forwardPass, type Holdings } from '../model/forward.js';
import { bufferBytes, cacheBytesPerToken, shardBytes } from '../model/memory.js';
import { openModel } from '../model/model.js';
import { planShard, type ShardPlan } from '../model/shard-plan.js';
import { DeviceHoldings } from './device-holdings.js';
import { GpuMemory } from './gpu-memory.js';
import { loadWeight } from './load-weight.js';
import type { RankLoader, RankSettings } from './rank-types.js';

/** Gives the program for a step whose positions are all below `longest`. */
type ProgramChoice = (longest: number) => Program;

function compilePrograms(
  device: Device,
  config: ModelConfig,
  plan: ShardPlan,
  held: Holdings,
  settings: RankSettings,
): ProgramChoice {
  const { limits, logprobsMode } = settings;
  const compile = (sparse: boolean): Program => {
    const operations = forwardPass(config, plan, held, { pageSize: limits.pageSize, logprobsMode, sparse });
    try {
      return device.compile(operations);
    } catch (error) {
      throw new UserError(`${device.describe()} cannot run this model: ${messageOf(error)}`);
    }
  };
  const dense = compile(false);
  const sparse = canBeSparse(config, limits) ? compile(true) : dense;
  return (longest) => (longest > (config.indexer?.topK ?? 0) ? sparse : dense);
}

export const loadRank: RankLoader = (settings, progress) => {
  const { limits, cache } = settings;
  const addon = loadAddon();
  const model = openModel(settings.modelPath);
  const { config } = model;
  const plan = planShard(model, { rank: settings.team.rank, ranks: settings.team.size });
  const activations = activationShapes(config, plan, limits);
  const bytes = { weights: shardBytes(plan), activations: bufferBytes(Object.values(activations)) };
  const pageBytes = limits.pageSize * cacheBytesPerToken(model);

  const team = addon.joinTeam(settings.team);
  const device = addon.openDevice({ ...settings.device, team });
  const gpuMemory = settings.device.kind === 'cuda' ? new GpuMemory(device, team, settings.device.ordinal) : undefined;
  gpuMemory?.require(bytes.weights + bytes.activations);
  const held = new DeviceHoldings(device, plan, activations);
  const compileWithCache = (pages: number): ProgramChoice => {
    held.replaceCaches(cacheShapes(config, pages * limits.pageSize));
    return compilePrograms(device, config, plan, held, settings);
  };
  let cachePages = 'pages' in cache ? cache.pages : cache.maxPages;
  if (gpuMemory) {
    // Compiling allocates the scratch memory and the collectives' buffers; the cache gets what is then left.
    compileWithCache(1);
    cachePages = gpuMemory.cachePages(settings, pageBytes);
  }
  const programFor = compileWithCache(cachePages);

  device.write(held.activation('frequencies'), config.attention.rope.frequencies);
  let loaded = 0;
  for (const { name } of model.weights) {
    const share = plan.weights.get(name);
    if (share) {
      loadWeight(device, held, name, share);
      loaded += share.bytes;
      progress(loaded);
    }
    // Ranks cut the same pages of a tensor. In step, the disk is read once even if the file is larger than memory.
    team.exchange(0);
  }

  return {
    summary: { device: device.describe(), cachePages, memory: { ...bytes, cache: cachePages * pageBytes } },
    submit: (step) => device.submit(programFor(step[StepHeader.longest] as number), step),
    collect: (results) => device.collect(results),
  };
};
