// Holds a real pretrained model against transformers, its own tokenizer and llama.cpp: see docs/dev/testing.md.
// Usage: npm run test:real-model [-- PATTERN], which keeps the runs whose names match, such as "cpu" or "eval".

import { packagePath } from '../../src/package-root.js';
import { makeFiles, pathOf, type QuantType, TYPES } from '../support/real-model.js';
import { reportCheck } from '../support/report-check.js';
import { startServer } from '../support/server.js';
import { checkChat, checkExact, checkPerplexity, checkTokens } from './checks.js';
import { checkEval } from './eval.js';

type Checks = Readonly<Record<string, (url: string, type: QuantType) => Promise<string>>>;

const ON_GPU = process.env.OCTAVO_TEST_GPU === 'real';
/** The virtual GPU is slow. */
const CUDA_TOKENS = ON_GPU ? undefined : 24;
const libraries = [packagePath('.build/emulator'), process.env.LD_LIBRARY_PATH].filter(Boolean).join(':');

function checksFor(device: string, ranks: number): Checks {
  if (device === 'cuda') return { exact: (url, type) => checkExact(url, type, CUDA_TOKENS) };
  if (ranks > 1) return { exact: checkExact };
  return { exact: checkExact, chat: checkChat, tokens: checkTokens, perplexity: checkPerplexity };
}

async function runChecks(name: string, device: string, ranks: number, type: QuantType): Promise<void> {
  const flags = ['--device', device, '--tp', String(ranks), '--dtype', 'float16', '--max-num-seqs', '4'];
  const server = await startServer(
    [pathOf(`${type}.gguf`), ...flags],
    ON_GPU ? {} : { LD_LIBRARY_PATH: libraries, OCTAVO_NCCL: 'off' },
  );
  for (const [check, run] of Object.entries(checksFor(device, ranks)))
    await reportCheck(`${name}, ${check}`, () => run(server.url, type));
  await server.stop();
}

const wanted = new RegExp(process.argv[2] ?? '');
const runs = ['cpu', 'cuda']
  .flatMap((device) => [1, 3].flatMap((ranks) => TYPES.map((type) => ({ device, ranks, type }))))
  .map(({ device, ranks, type }) => {
    const name = `${device} tp${ranks} ${type}`;
    return { name, run: () => runChecks(name, device, ranks, type) };
  })
  .concat(
    ['float16', 'auto'].map((dtype) => ({
      name: `eval ${dtype}`,
      run: () => reportCheck(`eval ${dtype}`, () => checkEval(dtype)),
    })),
  );
const chosen = runs.filter(({ name }) => wanted.test(name));
if (chosen.length === 0) throw new Error(`${wanted} matches none of: ${runs.map(({ name }) => name).join(', ')}`);

makeFiles();
for (const { run } of chosen) await run();
