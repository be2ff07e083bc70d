// Every kernel at the shapes of one of GLM-5's eight ranks: counts on the virtual GPU, or times on a real one.
// Usage: npm run bench:kernels -- [--rows 1,4,32,2048] [--only PATTERN] [--emulate]
import { spawnSync } from 'node:child_process';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { parseArgs } from 'node:util';
import type { NamedOperation } from '../../src/addon/ops.js';
import type { Extent, GpuInfo } from '../../src/addon/types.js';
import { formatRankReport } from '../../src/bench/rank/format.js';
import { isEmulated, measureRank } from '../../src/bench/rank/measure.js';
import { kernelSettings } from '../../src/bench/rank/settings.js';
import { type Line, megabytes, percent } from '../../src/bench/table.js';
import { messageOf } from '../../src/errors.js';
import { EMULATOR_FOLDER } from '../../test/support/emulator/clients.js';
import type { KernelWork } from '../../test/support/emulator/counters.js';
import { occupancy, readResources } from '../../test/support/kernel-resources.js';
import { addon, openCuda } from '../../test/support/kernels.js';
import { printTable } from '../../test/support/print-table.js';
import { runRanks } from '../../test/support/ranks.js';
import { countOperation } from './counts.js';
import { CONTEXT, MAX_DECODING_ROWS, RANKS, RankShare, sequencesOf, writeHeaders } from './rank-share.js';
import type { StepCounts } from './step-counts.js';

const { values: flags } = parseArgs({
  options: { rows: { type: 'string', default: '1,4,32,2048' }, only: { type: 'string' }, emulate: { type: 'boolean' } },
});
const rowCounts = flags.rows.split(',').map(Number);
if (!rowCounts.every((rows) => Number.isInteger(rows) && rows > 0 && rows <= CONTEXT))
  throw new Error(`--rows takes counts from 1 to ${CONTEXT}, with commas between them`);

const isShown = ({ name }: NamedOperation): boolean => new RegExp(flags.only ?? '').test(name);

/** The dense layer's attention is the same as the other layer's. */
const isRepeat = ({ name }: NamedOperation): boolean => /^blk\.0\.(?!attn_norm|feed_forward)/.test(name);

async function printOperations(
  share: RankShare,
  measure: (operation: NamedOperation, extent: Extent) => Promise<Line[]>,
): Promise<void> {
  const operations = share.operations.filter((operation) => !isRepeat(operation));
  const last = operations.findLastIndex(isShown);
  if (last < 0) throw new Error(`no operation's name matches ${flags.only}`);
  for (const rows of rowCounts) {
    const extent = share.begin(rows);
    const lines: Line[] = [];
    for (const operation of operations.slice(0, last + 1)) {
      if (isShown(operation)) lines.push(...(await measure(operation, extent)));
      else share.device.run(share.device.compile([operation]), extent);
    }
    const kind = rows > MAX_DECODING_ROWS ? 'of one prompt' : 'decoding';
    printTable(`${rows} ${rows === 1 ? 'row' : 'rows'} ${kind}, with ${CONTEXT} tokens of context`, lines);
  }
}

function printResources(launched: readonly KernelWork[], architecture: number): void {
  const lines = [...readResources(architecture)].map(([name, resources]): Line => {
    const launch = launched.findLast(({ kernel }) => kernel === name);
    return {
      Kernel: name,
      Registers: resources.registers,
      'Spilled bytes': resources.spillBytes,
      Threads: launch?.threads ?? '',
      'Shared bytes': launch?.sharedBytes ?? '',
      Occupancy: launch ? percent(occupancy(resources, launch.threads, launch.blocksPerMultiprocessor)) : '',
    };
  });
  printTable(`From ptxas, for sm_${architecture}`, lines);
}

function timeOn(gpu: GpuInfo): void {
  const cases = rowCounts.map((rows) => ({ rows, sequences: sequencesOf(rows), context: CONTEXT }));
  const device = { kind: 'cuda', ordinal: 0, graphs: true } as const;
  const only = new RegExp(flags.only ?? '');
  console.log(formatRankReport(measureRank({ ...kernelSettings(), device, cases, only })));
  if (!flags.only) printResources([], gpu.architecture);
}

async function countOn(gpu: GpuInfo, path: string): Promise<void> {
  const share = new RankShare(openCuda(), path, rowCounts);
  const launched: KernelWork[] = [];
  share.fill();
  console.log(`Counts from the ${gpu.name}. They are not timings.`);
  await printOperations(share, async (operation, extent) => {
    const { lines, kernels } = await countOperation(share, operation, extent, gpu.multiprocessors);
    launched.push(...kernels);
    return lines;
  });
  share.device.close();
  if (flags.only) return;
  printResources(launched, gpu.architecture);
  const byRank = await runRanks<StepCounts>(RANKS, new URL('step-counts.ts', import.meta.url), 'countStep', {
    path,
    rows: 1,
  });
  const { step, layer } = byRank[0] as StepCounts;
  printTable(`Decoding one row on ${RANKS} ranks`, [
    {
      Part: 'a step of two layers',
      Kernels: step.kernels,
      Collectives: step.collectives,
      'MB prefetched': megabytes(step.bytesPrefetched),
      'Graph launches': step.graphLaunches,
      'Other launches': step.launches,
      'Host waits, with the one for the results': step.synchronizations,
    },
    {
      Part: 'its layer with experts',
      Kernels: layer.kernels,
      Collectives: layer.collectives,
      'MB prefetched': megabytes(layer.bytesPrefetched),
    },
  ]);
}

function findGpu(): GpuInfo | undefined {
  const hasEmulator = process.env.LD_LIBRARY_PATH?.startsWith(EMULATOR_FOLDER);
  try {
    return flags.emulate && !hasEmulator ? undefined : addon.listGpus()[0];
  } catch (error) {
    if (hasEmulator || !addon.hasCuda) throw error;
    console.error(`Using the virtual GPU: ${messageOf(error)}`);
    return undefined;
  }
}

const gpu = findGpu();
if (gpu && !isEmulated(gpu.name)) timeOn(gpu);
else if (gpu) {
  const folder = mkdtempSync(join(tmpdir(), 'octavo-kernels-'));
  try {
    writeHeaders(join(folder, 'headers.gguf'));
    await countOn(gpu, join(folder, 'headers.gguf'));
  } finally {
    rmSync(folder, { recursive: true });
  }
} else {
  // The loader reads its path only when a process starts.
  const LD_LIBRARY_PATH = [EMULATOR_FOLDER, process.env.LD_LIBRARY_PATH].filter(Boolean).join(':');
  const args = [...process.execArgv, ...process.argv.slice(1)];
  const env = { ...process.env, LD_LIBRARY_PATH };
  process.exitCode = spawnSync(process.execPath, args, { env, stdio: 'inherit' }).status ?? 1;
}
