import { formatSummary, formatTensor } from '../doctor/inspect/format.js';
import type { EngineConfig } from '../engine/config/config.js';
import { GPU_BANDWIDTH } from '../engine/planning/experts.js';
import { currentHost } from '../engine/planning/host.js';
import { flag, optional, resolve } from '../flags/flag.js';
import { size, text } from '../flags/kinds.js';
import type { Command } from './flags/help.js';
import { parseFlags } from './flags/parse.js';
import { REPORT_FLAGS } from './flags/serve-flags.js';
import { localModelPath } from './model-path.js';
import { engineSettings } from './settings.js';

const INSPECT_FLAGS = {
  gpuMemory: optional(size(), "this machine's", "Each GPU's memory"),
  // About what an RTX PRO 6000 sustains.
  gpuBandwidth: { ...flag(size(), GPU_BANDWIDTH, "Each GPU's bytes a second"), shownDefault: '1500GB' },
  tensor: optional(text('NAME'), 'none', "Show one tensor's statistics and its split among the ranks"),
  ...REPORT_FLAGS,
};

/** Apart from 1, which means that the command could not run. */
const NO_FIT_STATUS = 2;

/** Of the GPUs that a server would take. */
function minGpuMemory({ devices, tensorParallelSize }: EngineConfig['parallel']): number | undefined {
  try {
    const taken = currentHost()
      .listGpus()
      .filter((_, ordinal) => devices?.includes(ordinal) ?? ordinal < tensorParallelSize);
    return taken.length > 0 ? Math.min(...taken.map(({ memory }) => memory)) : undefined;
  } catch {
    // The report says that no GPU was found.
    return undefined;
  }
}

const asJson = (report: object): string =>
  JSON.stringify(report, (_, value) => (value instanceof Float32Array ? [...value] : value), 2);

async function run(args: readonly string[]): Promise<void> {
  const { flags, own } = parseFlags(args, 'inspect', INSPECT_FLAGS);
  const config = engineSettings(flags, localModelPath(flags));
  const model = (await import('../engine/open-model.js')).openConfiguredModel(config);
  if (own.tensor) {
    const { describeTensor } = await import('../doctor/inspect/tensor.js');
    const report = describeTensor(model, own.tensor, config.parallel.tensorParallelSize);
    return console.log(own.json ? asJson(report) : formatTensor(report));
  }
  const { gpuMemory = minGpuMemory(config.parallel), gpuBandwidth } = resolve(INSPECT_FLAGS, own);
  const card = { memory: gpuMemory, bandwidth: gpuBandwidth };
  const summary = (await import('../doctor/inspect/summary.js')).summarize(model, config, card);
  console.log(own.json ? asJson(summary) : formatSummary(summary));
  if (summary.fit?.fits === false) process.exitCode = NO_FIT_STATUS;
}

export const inspect: Command = {
  summary: 'Show what a model is made of, and whether it fits',
  usage: ['[MODEL] [flags]'],
  about: `Shows a model's architecture and types, each rank's share, and how much cache fits, from its headers. The exit status is ${NO_FIT_STATUS} if the model, or the cache that the flags ask for, does not fit. It also takes the flags of \`serve\`.`,
  groups: { Flags: INSPECT_FLAGS },
  run,
};
