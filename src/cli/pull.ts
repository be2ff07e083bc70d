import { UserError } from '../errors.js';
import { parseFlags } from './flags/parse.js';
import { fetchedModelPath, hubModelOf } from './model-path.js';
import { stopSignal } from './stop-signal.js';

const HELP = `Usage: octavo pull OWNER/NAME[:QUANT] [--revision REV] [--download-dir FOLDER]

Downloads a model from the Hugging Face hub into its standard cache, and prints the path of its first part.
It obeys HF_TOKEN, HF_ENDPOINT, HF_HOME, HF_HUB_CACHE and HF_HUB_OFFLINE.`;

async function run(args: readonly string[]): Promise<void> {
  const { flags } = parseFlags(args);
  if (!hubModelOf(flags)) {
    throw new UserError(
      'name a repository that is not also a path here, as in: octavo pull unsloth/GLM-5-GGUF:UD-Q4_K_XL',
    );
  }
  const { createLogger } = await import('./logging.js');
  // Stdout is the path's alone, for "$(octavo pull ...)".
  const logger = await createLogger({ 'log-format': 'pretty', ...flags }, process.stderr, process.stderr.isTTY);
  const stop = stopSignal();
  try {
    console.log(await fetchedModelPath(flags, logger, stop));
  } catch (error) {
    throw stop.aborted ? new UserError('stopped: run the command again to resume') : error;
  }
}

export const pull = { summary: 'Download a model from the Hugging Face hub', help: (): string => HELP, run };
