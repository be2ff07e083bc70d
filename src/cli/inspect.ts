import { formatSummary, formatTensor } from '../doctor/inspect/format.js';
import { currentHost } from '../engine/planning/host.js';
import type { EngineOptions } from '../engine/types.js';
import { size, text } from './flags/kinds.js';
import { helpOf, JSON_FLAG, parseWith } from './own-flags.js';

/** About what an RTX PRO 6000 sustains. */
const DEFAULT_BANDWIDTH = 1.5e12;

const OWN_FLAGS = {
  'gpu-memory': { kind: size, help: "Each GPU's memory, such as 96G (default: this machine's)", aliases: [] },
  'gpu-bandwidth': { kind: size, help: "Each GPU's bytes a second (default: 1500GB)", aliases: [] },
  tensor: { kind: text('NAME'), help: "One tensor's statistics and its split among the ranks", aliases: [] },
  json: JSON_FLAG,
};

/** Apart from 1, which means that the command could not run. */
const NO_FIT_STATUS = 2;

const ABOUT =
  "Shows a model's architecture and types, each rank's share, and how much cache fits, from its headers.\n" +
  `The exit status is ${NO_FIT_STATUS} if the model, or the cache that the flags ask for, does not fit.`;

/** Of the GPUs that a server would take. */
function leastMemory({ gpus, ranks }: EngineOptions): number | undefined {
  try {
    const taken = currentHost()
      .listGpus()
      .filter((_, ordinal) => gpus?.includes(ordinal) ?? ordinal < ranks);
    return taken.length > 0 ? Math.min(...taken.map(({ memory }) => memory)) : undefined;
  } catch {
    // The report says that no GPU was found.
    return undefined;
  }
}

const asJson = (report: object): string =>
  JSON.stringify(report, (_, value) => (value instanceof Float32Array ? [...value] : value), 2);

async function run(args: readonly string[]): Promise<void> {
  const { own, options } = parseWith(OWN_FLAGS, args);
  const model = (await import('../model/model.js')).openModel(options.modelPath, options.cacheFormat);
  if (own.tensor) {
    const report = (await import('../doctor/inspect/tensor.js')).describeTensor(model, own.tensor, options.ranks);
    return console.log(own.json ? asJson(report) : formatTensor(report));
  }
  const card = {
    memory: own['gpu-memory'] ?? leastMemory(options),
    bandwidth: own['gpu-bandwidth'] ?? DEFAULT_BANDWIDTH,
  };
  const summary = (await import('../doctor/inspect/summary.js')).summarize(model, options, card);
  console.log(own.json ? asJson(summary) : formatSummary(summary));
  if (summary.fit?.fits === false) process.exitCode = NO_FIT_STATUS;
}

export const inspect = {
  summary: 'Show what a model is made of, and whether it fits',
  help: (): string => helpOf('inspect', ABOUT, OWN_FLAGS),
  run,
};
