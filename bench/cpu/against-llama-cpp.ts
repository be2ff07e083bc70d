// Octavo's CPU back end against llama.cpp, on the same files, threads and prompts.
// Usage: npm run bench:cpu -- [--rounds N] [--threads N] [--chart] [CASE...]
import { statSync, writeFileSync } from 'node:fs';
import { availableParallelism, cpus } from 'node:os';
import { parseArgs } from 'node:util';
import { percentile } from '../../src/bench/percentile.js';
import { packagePath } from '../../src/package-root.js';
import { CASES, type Case, costsOf } from './cases.js';
import { drawChart } from './chart.js';
import { limitProbe } from './limits.js';
import { CACHE_BYTES, withOctavo } from './octavo.js';
import { installPeer, PEER_VERSION, withPeer } from './peer.js';
import { Entry, idleEngines, runRound } from './rounds.js';
import { contextOf, PHASES, type Phase, phasesOf, STREAMS, type Workload } from './workload.js';

/** It is also timed in float16 and on two ranks, and it is the one that is drawn. */
const MAIN_CASE = 'slice';
const TITLES = { prefill: 'Prefill', decode: 'Decoding', streams: `${STREAMS} streams` };

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    chart: { type: 'boolean', default: false },
    rounds: { type: 'string', default: '5' },
    threads: { type: 'string', default: String(availableParallelism()) },
  },
});
const [rounds, threads] = [Number(values.rounds), Number(values.threads)];
if (![rounds, threads / 2].every((count) => Number.isInteger(count) && count > 0)) {
  console.error('--rounds must be at least 1, and --threads an even number, so that two ranks can share them');
  process.exit(1);
}
const names = positionals.length > 0 ? positionals : Object.keys(CASES);
if (!names.every((name) => Object.hasOwn(CASES, name))) {
  console.error(`the cases are: ${Object.keys(CASES).join(', ')}`);
  process.exit(1);
}

const peer = await installPeer();
const [readBandwidth, int8Rate] = [limitProbe('read-bandwidth', threads), limitProbe('int8-rate', threads)];
const megabytes = (bytes: number): string => `${Math.round(bytes / 1e6)} MB`;
const percent = (share: number): string => `${Math.round(100 * share)}%`;

/** The first is Octavo's default. */
function entriesOf(name: string, modelPath: string, workload: Workload): Entry[] {
  const shared = { modelPath, context: contextOf(workload) };
  const octavo = (dtype: 'int8' | 'float16', ranks: number): Entry =>
    new Entry(`Octavo --dtype ${dtype} --tp ${ranks} --threads ${threads / ranks}`, false, (use) =>
      withOctavo({ ...shared, dtype, ranks, threads: threads / ranks }, use),
    );
  const llamaCpp = (flashAttention: boolean): Entry =>
    new Entry(`llama.cpp, flash attention ${flashAttention ? 'on' : 'off'}`, true, (use) =>
      withPeer(peer, { ...shared, threads, flashAttention }, use),
    );
  const others = name === MAIN_CASE ? [octavo('float16', 1), octavo('int8', 2)] : [];
  return [octavo('int8', 1), ...others, llamaCpp(true), ...(CASES[name]?.needsFlashAttention ? [] : [llamaCpp(false)])];
}

/** The budget is 1.1 times the file, plus the cache, plus 150 MB a process. */
function memoryOf({ results }: Entry, fileBytes: number): string {
  const peaks = results.flatMap(({ memory }) => memory ?? []);
  if (peaks.length === 0) return '';
  const { bytes, processes } = peaks.reduce((a, b) => (b.bytes > a.bytes ? b : a));
  return `${megabytes(bytes)} of ${megabytes(1.1 * fileBytes + (processes - 1) * CACHE_BYTES + processes * 150e6)}`;
}

function printTable(entries: readonly Entry[], phases: readonly Phase[], fileBytes: number): void {
  const peers = entries.filter(({ isPeer }) => isPeer);
  const cell = (entry: Entry, phase: Phase): string => {
    const ratio = entry.median(phase) / Math.max(...peers.map((each) => each.median(phase)));
    return entry.median(phase).toFixed(1) + (entry.isPeer ? '' : ` (${ratio.toFixed(2)}x)`);
  };
  const header = ['Engine', ...phases.map((phase) => TITLES[phase]), 'Busy cores', 'Peak memory, of its budget'];
  const rows = entries.map((entry) => [
    entry.name,
    ...phases.map((phase) => cell(entry, phase)),
    phases.map((phase) => entry.median(phase, 'busyCores').toFixed(1)).join(', '),
    memoryOf(entry, fileBytes),
  ]);
  for (const row of [header, header.map(() => '---'), ...rows]) console.log(`| ${row.join(' | ')} |`);
}

function writeChart(entries: readonly Entry[], model: string): void {
  const path = packagePath('docs/bench-cpu.svg');
  const chart = drawChart({
    title: 'Octavo and llama.cpp on a CPU, in tokens a second',
    panels: PHASES.map((phase) => TITLES[phase]),
    rows: entries.map(({ name, isPeer, results }) => ({
      name,
      isPeer,
      rates: PHASES.map((phase) => results.map(({ rates }) => rates[phase])),
    })),
    notes: [
      `${cpus()[0]?.model}, ${threads} threads. Model: ${model}. Peer: node-llama-cpp ${PEER_VERSION}.`,
      `Bars are medians of ${rounds} round(s), and whiskers span the slowest to the fastest. Each panel has its own scale, from zero.`,
    ],
  });
  writeFileSync(path, chart);
  console.log(`The chart is in ${path}.`);
}

async function runCase(name: string, { about, path, workload: sizes }: Case): Promise<void> {
  const modelPath = path();
  const { vocabulary, bytesPerToken, macsPerPromptToken } = costsOf(modelPath);
  const workload = { ...sizes, vocabulary };
  const entries = entriesOf(name, modelPath, workload);
  const [bandwidths, int8Rates, faults] = [[] as number[], [] as number[], [] as string[]];
  for (let round = 0; round < rounds; round++) {
    bandwidths.push(readBandwidth());
    int8Rates.push(int8Rate());
    faults.push(...(await runRound(entries, round, workload, threads)));
  }
  faults.push(...idleEngines(entries, workload, threads));

  const fileBytes = statSync(modelPath).size;
  const model = `${about}, ${megabytes(fileBytes)}`;
  console.log(`\n${name}: ${model}\n`);
  printTable(entries, phasesOf(workload), fileBytes);
  const [bandwidth, peak, ours] = [percentile(bandwidths, 0.5), percentile(int8Rates, 0.5), entries[0] as Entry];
  console.log(`
Memory reads at ${(bandwidth / 1e9).toFixed(1)} GB/s. At ${megabytes(bytesPerToken)} of weights a token, decoding is at ${percent((ours.median('decode') * bytesPerToken) / bandwidth)} of that.
The peak int8 rate is ${(peak / 1e9).toFixed(0)} billion multiply-adds a second. At ${(macsPerPromptToken / 1e6).toFixed(0)} million a token, prefill is at ${percent((ours.median('prefill') * macsPerPromptToken) / peak)} of that.`);
  if (faults.length > 0) {
    console.error(`These rates and ratios are void: ${[...new Set(faults)].join('; ')}.`);
    process.exitCode = 1;
  } else if (values.chart && name === MAIN_CASE) writeChart(entries, model);
}

console.log(`${cpus()[0]?.model}, ${threads} threads, node-llama-cpp ${PEER_VERSION}.`);
console.log(`Medians of ${rounds} round(s) in tok/s, with the ratio to llama.cpp's better setting.`);
for (const name of names) await runCase(name, CASES[name] as Case);
