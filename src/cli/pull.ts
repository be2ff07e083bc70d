import { UserError } from '../errors.js';
import type { Command } from './flags/help.js';
import { parseFlags } from './flags/parse.js';
import { SOURCE_FLAGS } from './flags/serve-flags.js';
import { fetchedModelPath, hubModelOf } from './model-path.js';
import { stopSignal } from './stop-signal.js';

async function run(args: readonly string[]): Promise<void> {
  const { flags } = parseFlags(args, 'pull');
  if (!hubModelOf(flags)) {
    throw new UserError(
      'name a repository that is not also a path here, as in: octavo pull unsloth/GLM-5-GGUF:UD-Q4_K_XL',
    );
  }
  const { createLogger } = await import('./logging.js');
  // Stdout is the path's alone, for "$(octavo pull ...)".
  const logger = await createLogger({ logFormat: 'pretty', ...flags }, process.stderr, process.stderr.isTTY);
  const stop = stopSignal();
  try {
    console.log(await fetchedModelPath(flags, logger, stop));
  } catch (error) {
    throw stop.aborted ? new UserError('stopped: run the command again to resume') : error;
  }
}

export const pull: Command = {
  summary: 'Download a model from the Hugging Face hub',
  usage: ['OWNER/NAME[:QUANT] [flags]'],
  about:
    "Downloads a model into the hub's standard cache, and prints the path of its first part. It obeys `HF_TOKEN`, `HF_ENDPOINT`, `HF_HOME`, `HF_HUB_CACHE` and `HF_HUB_OFFLINE`.",
  groups: { Flags: { revision: SOURCE_FLAGS.revision, downloadDir: SOURCE_FLAGS.downloadDir } },
  run,
};
