// Loading weights onto GPUs: how often the file is read, each rank's private host memory, and the time beside a plain
// read of the file. The virtual GPU serves as well as a real one, but its copies are the host's.

import { execFileSync } from 'node:child_process';
import { closeSync, openSync, readSync, statSync } from 'node:fs';
import { parseArgs } from 'node:util';
import { sumOf } from '../../src/bench/sum.js';
import { engineConfig } from '../../src/engine/config/config.js';
import { startEngine } from '../../src/engine/start.js';
import type { EngineObserver } from '../../src/engine/types.js';
import { MIB } from '../../src/units.js';
import { modelPath } from '../../test/support/conformance/synth-model.js';
import { privateBytes, storageBytesRead, workers } from '../processes.js';

const { values } = parseArgs({ options: { file: { type: 'string' }, tp: { type: 'string', default: '8' } } });
const path = values.file ?? modelPath('bench-glm5-slice');
const fileBytes = statSync(path).size;

/** Drops this one file from the page cache. */
function evict(): void {
  execFileSync('sync', [path]);
  execFileSync('dd', [`if=${path}`, 'iflag=nocache', 'count=0', 'status=none']);
}

function plainReadSeconds(): number {
  const [file, buffer, start] = [openSync(path, 'r'), Buffer.alloc(4 * MIB), performance.now()];
  while (readSync(file, buffer) > 0);
  closeSync(file);
  return (performance.now() - start) / 1000;
}

async function load(): Promise<{ seconds: number; reads: number; maxPrivate: number }> {
  let [start, seconds, reads, maxPrivate] = [0, Number.NaN, Number.NaN, 0];
  const observer: EngineObserver = {
    notice: () => {},
    report: () => {},
    died: (error) => console.error(error.message),
    loading: (loaded, total) => {
      if (loaded === 0) start = performance.now();
      else maxPrivate = Math.max(maxPrivate, ...workers().map(privateBytes));
      if (loaded < total || !Number.isNaN(seconds)) return;
      seconds = (performance.now() - start) / 1000;
      reads = sumOf(workers(), storageBytesRead) / fileBytes;
    },
  };
  const limits = { maxModelLen: 64, maxNumSeqs: 1, maxNumBatchedTokens: 64, numGpuBlocksOverride: 1 };
  const options = {
    modelPath: path,
    tensorParallelSize: Number(values.tp),
    device: 'cuda',
    dtype: 'float16',
    ...limits,
  } as const;
  await (await startEngine(engineConfig(options), observer)).close();
  return { seconds, reads, maxPrivate };
}

const table: Record<string, number | string>[] = [];
for (const cache of ['cold', 'warm']) {
  if (cache === 'cold') evict();
  const plain = plainReadSeconds();
  if (cache === 'cold') evict();
  const { seconds, reads, maxPrivate } = await load();
  table.push({
    'page cache': cache,
    'storage reads, over the file': Number(reads.toFixed(2)),
    'most private MiB of a rank': Math.round(maxPrivate / MIB),
    'seconds to load': Number(seconds.toFixed(1)),
    'seconds to read it': Number(plain.toFixed(1)),
  });
}
console.log(`${Math.round(fileBytes / MIB)} MiB on ${values.tp} ranks`);
console.table(table);
