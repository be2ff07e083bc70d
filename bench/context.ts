// What a longer context costs on the CPU back end: `npm run bench:context [-- TOKENS...]`. Each length gets a fresh
// engine, which reads a prompt that long and then decodes. The indexer and attention are also timed alone, so that
// the growth in time can be set against the indexer's, and the growth in memory against the cache's.

import { availableParallelism, cpus } from 'node:os';
import type { Operation } from '../src/addon/ops.js';
import type { Device, Extent } from '../src/addon/types.js';
import { sumOf } from '../src/bench/sum.js';
import { engineConfig } from '../src/engine/config/config.js';
import { startEngine } from '../src/engine/start.js';
import type { EngineObserver } from '../src/engine/types.js';
import type { LayerSpec } from '../src/model/layers/decoder.js';
import { cacheBytesPerToken } from '../src/model/memory.js';
import { type Model, openModel } from '../src/model/model.js';
import { MIB } from '../src/units.js';
import { IndexerProblem } from '../test/support/attention/indexer-problem.js';
import { MlaProblem } from '../test/support/attention/mla-problem.js';
import { decoding } from '../test/support/attention/scene.js';
import { modelPath } from '../test/support/conformance/synth-model.js';
import { GREEDY } from '../test/support/engine/requests.js';
import { openCpu, using } from '../test/support/kernels.js';
import { Random } from '../test/support/random.js';
import { peakResidentBytes, workers } from './processes.js';

const DECODED_TOKENS = 256;
const CHUNK = 512;
const PAGE_SIZE = 64;
const THREADS = availableParallelism();

function median(values: readonly number[]): number {
  return values.toSorted((a, b) => a - b)[values.length >> 1] ?? Number.NaN;
}

interface Served {
  readonly prefillSeconds: number;
  readonly peakBytes: number;
  readonly tokenMs: number;
}

async function serve(path: string, model: Model, length: number, maxModelLen: number): Promise<Served> {
  const gaps: number[] = [];
  const observer: EngineObserver = {
    notice: () => {},
    loading: () => {},
    report: ({ interTokenSeconds }) => gaps.push(...interTokenSeconds),
    died: (error) => console.error(error.message),
  };
  const engine = await startEngine(
    engineConfig({
      modelPath: path,
      device: 'cpu',
      dtype: 'float16',
      threads: THREADS,
      maxModelLen,
      maxNumSeqs: 1,
      maxNumBatchedTokens: CHUNK,
      blockSize: PAGE_SIZE,
      speculativeConfig: { method: 'none' },
    }),
    observer,
  );
  try {
    const random = new Random(1);
    const prompt = Array.from({ length }, () => random.below(model.config.vocabularySize));
    const request = { prompt, n: 1, maxTokens: DECODED_TOKENS, minTokens: 0, stopTokens: [], sampling: GREEDY };
    const start = performance.now();
    let [prefillSeconds, peakBytes] = [Number.NaN, Number.NaN];
    for await (const event of engine.generate(request)) {
      if (event.type === 'prompt')
        [prefillSeconds, peakBytes] = [(performance.now() - start) / 1000, sumOf(workers(), peakResidentBytes)];
    }
    return { prefillSeconds, peakBytes, tokenMs: 1000 * median(gaps) };
  } finally {
    await engine.close();
  }
}

function operationMs(problem: { place(device: Device): Operation; scene: { extent: Extent } }): number {
  return using(openCpu({ threads: THREADS }), (device) => {
    const program = device.compile([{ ...problem.place(device), name: 'timed' }]);
    const times = Array.from({ length: DECODED_TOKENS }, () => {
      const start = performance.now();
      device.run(program, problem.scene.extent);
      return performance.now() - start;
    });
    return median(times);
  });
}

async function measure(path: string, length: number, maxModelLen: number): Promise<Record<string, number>> {
  const model = openModel(path);
  const [{ attention, indexer }] = model.config.layers as [LayerSpec];
  const layers = model.config.layers.length;
  if (!indexer) throw new Error('the model has no indexer');
  const { prefillSeconds, peakBytes, tokenMs } = await serve(path, model, length, maxModelLen);
  const row = { ranges: decoding(length + DECODED_TOKENS / 2), topK: indexer.topK, pageSize: PAGE_SIZE };
  const indexerMs = layers * operationMs(new IndexerProblem({ ...row, heads: indexer.heads, values: 'reals' }));
  const cacheBytes = length * cacheBytesPerToken(model);
  return {
    'Prefill, s': prefillSeconds,
    'Decode, ms a token': tokenMs,
    '  the indexer, timed alone': indexerMs,
    '  attention, timed alone': layers * operationMs(new MlaProblem({ ...row, heads: attention.heads })),
    '  decode less the indexer': tokenMs - indexerMs,
    'Peak memory of the worker, MiB': peakBytes / MIB,
    '  the cache, from its shape': cacheBytes / MIB,
    '  peak less the cache': (peakBytes - cacheBytes) / MIB,
  };
}

const lengths = process.argv.length > 2 ? process.argv.slice(2).map(Number) : [4096, 40_960];
if (!lengths.every((length) => Number.isInteger(length) && length > 0)) {
  console.error('usage: npm run bench:context [-- TOKENS...]');
  process.exit(2);
}
const path = modelPath('glm5-long');
console.log(`glm5-long on ${cpus()[0]?.model}, ${THREADS} threads, chunks of ${CHUNK}`);
const columns: Record<string, number>[] = [];
for (const length of lengths) columns.push(await measure(path, length, Math.max(...lengths) + DECODED_TOKENS));

const line = (label: string, cells: readonly string[]): string =>
  label.padEnd(32) + cells.map((cell) => cell.padStart(10)).join('');
console.log(line('Context, tokens', [...lengths.map(String), 'ratio']));
for (const label of Object.keys(columns[0] ?? {})) {
  const values = columns.map((column) => column[label] as number);
  const ratio = (values.at(-1) as number) / (values[0] as number);
  console.log(
    line(
      label,
      [...values, ratio].map((value) => value.toFixed(2)),
    ),
  );
}
