import { basename } from 'node:path';
import { optional } from '../flags/flag.js';
import { integer, type Kind, size, text } from '../flags/kinds.js';
import { expandHome } from '../paths.js';
import { readTextFile } from './files.js';
import type { Command } from './flags/help.js';
import { parseFlags } from './flags/parse.js';
import { REPORT_FLAGS } from './flags/serve-flags.js';
import { fetchedModelPath } from './model-path.js';
import { engineSettings } from './settings.js';
import { stopSignal } from './stop-signal.js';

/** The least that leaves a token to score. */
const MIN_CONTEXT = 4;

const contextSize: Kind<number> = {
  ...size(),
  expected: `a size from ${MIN_CONTEXT}, such as 512 or 8K`,
  read: (raw) => [size().read(raw)].find((tokens = 0) => tokens >= MIN_CONTEXT),
};

const EVAL_FLAGS = {
  text: optional(text('FILE'), 'that of `--against`', 'The text to score'),
  context: optional(
    contextSize,
    "512, or four times the indexer's top-k",
    'Tokens in a chunk, of which the second half is scored',
  ),
  chunks: optional(integer(1), 'all', 'Score only the first so many'),
  save: optional(text('FILE'), 'none', "Keep each position's distribution there"),
  against: optional(text('FILE'), 'none', 'Compare with the distributions that `--save` kept'),
  ...REPORT_FLAGS,
};

async function run(args: readonly string[]): Promise<void> {
  const { own, flags, notices } = parseFlags(args, 'eval', EVAL_FLAGS);
  const [{ createLogger, Progress }, { evaluate }, { formatReport }] = await Promise.all([
    import('./logging.js'),
    import('../eval/evaluate.js'),
    import('../eval/report.js'),
  ]);
  const [stop, logger] = [stopSignal(), await createLogger(flags, process.stderr, process.stderr.isTTY)];
  for (const notice of notices) logger.info(notice);
  const settings = {
    name: basename(flags.model ?? 'demo'),
    text: own.text && readTextFile(own.text, 'the text'),
    context: own.context,
    chunks: own.chunks,
    save: own.save && expandHome(own.save),
    against: own.against && expandHome(own.against),
  };
  const config = engineSettings(flags, await fetchedModelPath(flags, logger, stop));
  const loading = new Progress(logger, 'loading weights');
  const scoring = new Progress(logger, 'scoring', (tokens) => `${tokens} tokens`);
  const observer: Parameters<typeof evaluate>[2] = {
    notice: (level, message) => logger[level](message),
    loading: (bytes, total) => loading.update(bytes, total),
    scored(tokens, total) {
      loading.pause();
      scoring.update(tokens, total);
    },
  };
  const report = await evaluate(config, settings, observer, stop).finally(() => {
    loading.pause();
    scoring.pause();
  });
  console.log(own.json ? JSON.stringify(report, undefined, 2) : formatReport(report));
}

export const evalCommand: Command = {
  summary: 'Measure perplexity, and what a quantization or a flag costs',
  usage: ['[MODEL] --text FILE [--save FILE] [flags]', '[MODEL] --against FILE [flags]'],
  about:
    'Gives the perplexity of a text as `llama-perplexity` does, and against a saved run the KL divergence and the share of equal top tokens. It also takes the flags of `serve`.',
  groups: { Flags: EVAL_FLAGS },
  run,
};
