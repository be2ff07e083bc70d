// `npm run test:full-width`: three layers at GLM-5's full width, on eight virtual GPUs with graphs and the production
// collectives, against the CPU in float32. Both are asked through /v1/completions.
import { checkLogprobs, describeResult, recordReference } from '../support/conformance/check-logprobs.js';
import { readSpec, sizeIn } from '../support/conformance/model-spec.js';
import { modelPath } from '../support/conformance/synth-model.js';
import { EMULATOR_FOLDER } from '../support/emulator/clients.js';
import { Random } from '../support/random.js';
import { type RunningServer, startServer } from '../support/server.js';

const MODEL = 'bench-glm5-slice';

/** The longest decodes past 64 keys, where attention splits them. */
const LENGTHS = [72, 19];

async function serving<T>(flags: string, use: (server: RunningServer) => Promise<T>): Promise<T> {
  const env = { LD_LIBRARY_PATH: EMULATOR_FOLDER, OCTAVO_NCCL: 'off' };
  const server = await startServer([modelPath(MODEL), '--max-restarts', '0', ...flags.split(' ')], env);
  try {
    return await use(server);
  } finally {
    await server.stop();
  }
}

const random = new Random(1);
const vocabulary = sizeIn(readSpec(MODEL), 'vocab_size');
const prompts = LENGTHS.map((length) => Array.from({ length }, () => random.below(vocabulary - 1)));
const reference = await serving('--device cpu --dtype float32', ({ url }) => recordReference(url, MODEL, prompts));

const ok = await serving('--tp 8 --dtype float16 --device cuda', async (server) => {
  const results = await checkLogprobs(server.url, reference);
  for (const result of results) console.log(describeResult(result));
  const [route = ''] = /8 ranks on [^"\n]*/.exec(server.output()) ?? [];
  const metrics = await (await fetch(`${server.url}/metrics`)).text();
  const graphBytes = Number(/^octavo_rank_memory_bytes\{.*kind="graphs".*\} (\S+)$/m.exec(metrics)?.[1]);
  const isProduction =
    /through peer memory/.test(route) && graphBytes > 0 && !/CUDA graphs could/.test(server.output());
  console.log(`${isProduction ? 'ok' : 'FAIL'} ${route}; ${graphBytes} bytes of graphs`);
  return isProduction && results.every((result) => result.ok);
});
process.exitCode = ok ? 0 : 1;
