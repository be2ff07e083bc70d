// Octavo's CPU back end against llama.cpp, on one file, with the same threads and prompts. In each round every engine
// is started, warmed up, timed and stopped in turn, so that only one is ever in memory.
import { statSync, writeFileSync } from 'node:fs';
import { availableParallelism, cpus } from 'node:os';
import { setTimeout } from 'node:timers/promises';
import { parseArgs } from 'node:util';
import { percentile } from '../../src/bench/percentile.js';
import { bytesOf } from '../../src/gguf/tensor-types.js';
import { packagePath } from '../../src/package-root.js';
import { type ModelSpec, readSpec, sizeIn } from '../../test/support/conformance/model-spec.js';
import { modelPath, specTensors } from '../../test/support/conformance/synth-model.js';
import { bandwidthProbe } from './bandwidth.js';
import { drawChart } from './chart.js';
import { CACHE_BYTES, type PeakMemory, withOctavo } from './octavo.js';
import { installPeer, PEER_VERSION, withPeer } from './peer.js';
import { type Contender, firstTokens, type Measurement, measure, PHASES, type Phase, STREAMS } from './workload.js';

const { values } = parseArgs({
  options: {
    chart: { type: 'boolean', default: false },
    model: { type: 'string', default: 'bench-glm5-slice' },
    rounds: { type: 'string', default: '3' },
    threads: { type: 'string', default: String(availableParallelism()) },
  },
});
const [rounds, threads] = [Number(values.rounds), Number(values.threads)];
if (![rounds, threads / 2].every((count) => Number.isInteger(count) && count > 0)) {
  console.error('--rounds must be at least 1, and --threads an even number, so that two ranks can share them');
  process.exit(1);
}

/** An engine that keeps less of its threads' cores busy is set up wrongly, and a ratio to it means nothing. */
const MIN_BUSY_SHARE = 0.8;

interface Result extends Measurement {
  readonly firstTokens: readonly number[];
  readonly memory?: PeakMemory;
}

class Entry {
  readonly results: Result[] = [];

  constructor(
    readonly name: string,
    readonly run: (use: (contender: Contender) => Promise<Result>) => Promise<Result>,
  ) {}

  median(phase: Phase, figure: keyof Measurement = 'rates'): number {
    const figures = this.results.map((result) => result[figure][phase]);
    return percentile(figures, 0.5);
  }
}

/** What decoding one token must read: no embedding table, and only the experts that it uses. */
function bytesPerToken(spec: ModelSpec): number {
  const usedShare = sizeIn(spec, 'expert_used_count') / sizeIn(spec, 'expert_count');
  const sizes = specTensors(spec).map(({ name, shape, type }) => {
    const share = name.startsWith('token_embd') ? 0 : name.includes('_exps') ? usedShare : 1;
    const count = shape.reduce((product, size) => product * size);
    return share * bytesOf(type, count);
  });
  return sizes.reduce((sum, size) => sum + size);
}

/** How many processors other programs keep busy. */
async function busyProcessors(): Promise<number> {
  const idle = (): number => cpus().reduce((sum, { times }) => sum + times.idle, 0);
  const [before, start] = [idle(), performance.now()];
  await setTimeout(1000);
  return cpus().length - (idle() - before) / (performance.now() - start);
}

const byPhase = (of: (phase: Phase) => number, separator: string = ' | '): string =>
  PHASES.map((phase) => of(phase).toFixed(1)).join(separator);
const megabytes = (bytes: number): string => `${Math.round(bytes / 1e6)} MB`;

const spec = readSpec(values.model);
const vocabulary = sizeIn(spec, 'vocab_size');
const file = { modelPath: modelPath(values.model) };
const peer = await installPeer();
const readBandwidth = bandwidthProbe(threads);

const octavo = (dtype: 'int8' | 'float16', ranks: number): Entry =>
  new Entry(`Octavo --dtype ${dtype} --tp ${ranks} --threads ${threads / ranks}`, (use) =>
    withOctavo({ ...file, dtype, ranks, threads: threads / ranks }, use),
  );
const llamaCpp = (flashAttention: boolean): Entry =>
  new Entry(`llama.cpp, flash attention ${flashAttention ? 'on' : 'off'}`, (use) =>
    withPeer(peer, { ...file, threads, flashAttention }, use),
  );
const [int8, float16, twoRanks] = [octavo('int8', 1), octavo('float16', 1), octavo('int8', 2)];
const [flashOn, flashOff] = [llamaCpp(true), llamaCpp(false)];

const bandwidths: number[] = [];
let wasCrowded = false;
for (let round = 0; round < rounds; round++) {
  bandwidths.push(readBandwidth());
  for (const entry of [int8, flashOn, twoRanks, flashOff, float16]) {
    wasCrowded ||= (await busyProcessors()) > cpus().length - threads + 0.3;
    const result = await entry.run(async (contender) => ({
      firstTokens: await firstTokens(contender, vocabulary),
      ...(await measure(contender, round, vocabulary)),
    }));
    entry.results.push(result);
    console.error(`round ${round + 1}, ${entry.name}: ${byPhase((phase) => result.rates[phase])}`);
    // Rounding may flip a close choice, but an engine that computes something else agrees on none.
    const agreed = result.firstTokens.filter((token, i) => token === int8.results[0]?.firstTokens[i]).length;
    if (agreed < STREAMS / 2) throw new Error(`only ${agreed} of ${STREAMS} greedy tokens agree with the first run's`);
  }
}

const bandwidth = percentile(bandwidths, 0.5);
const floor = bandwidth / bytesPerToken(spec);
console.log(`\n${values.model} on ${cpus()[0]?.model}, ${threads} threads, node-llama-cpp ${PEER_VERSION}`);
console.log(`Reading ${(bandwidth / 1e9).toFixed(1)} GB/s and ${megabytes(bytesPerToken(spec))} a token allows`);
console.log(`${floor.toFixed(1)} tok/s for one stream. Medians of ${rounds} round(s), in tok/s:\n`);
console.log(`| Engine | Prefill | Decoding | ${STREAMS} streams | Busy cores |\n| --- | --- | --- | --- | --- |`);
const entries = [int8, float16, twoRanks, flashOn, flashOff];
for (const entry of entries) {
  const cores = byPhase((phase) => entry.median(phase, 'busyCores'), ', ');
  console.log(`| ${entry.name} | ${byPhase((phase) => entry.median(phase))} | ${cores} |`);
}

const overPeer = (entry: Entry, phase: Phase): number =>
  entry.median(phase) / Math.max(flashOn.median(phase), flashOff.median(phase));
const ratios: [name: string, ratio: number][] = [
  ['Decoding, to llama.cpp', overPeer(int8, 'decode')],
  ['Decoding, to the bandwidth', int8.median('decode') / floor],
  ['Prefill, to llama.cpp', overPeer(int8, 'prefill')],
  [`${STREAMS} streams, to llama.cpp`, overPeer(int8, 'streams')],
  ['Decoding in float16, to llama.cpp', overPeer(float16, 'decode')],
  ['Decoding on two ranks, to one', twoRanks.median('decode') / int8.median('decode')],
  ['Prefill on two ranks, to one', twoRanks.median('prefill') / int8.median('prefill')],
  [`${STREAMS} streams on two ranks, to one`, twoRanks.median('streams') / int8.median('streams')],
];
console.log('\n| Ratio | |\n| --- | --- |');
for (const [name, ratio] of ratios) console.log(`| ${name} | ${ratio.toFixed(2)}x |`);

const fileBytes = statSync(file.modelPath).size;
console.log(`\n| Peak memory, for a file of ${megabytes(fileBytes)} | All processes | Budget |\n| --- | --- | --- |`);
for (const { name, results } of [int8, float16, twoRanks]) {
  const { bytes, processes } = results
    .map(({ memory }) => memory as PeakMemory)
    .reduce((a, b) => (b.bytes > a.bytes ? b : a));
  const budget = 1.1 * fileBytes + (processes - 1) * CACHE_BYTES + processes * 150e6;
  console.log(`| ${name} | ${megabytes(bytes)} | ${megabytes(budget)} |`);
}
console.log('\nThe budget is 1.1 times the file, plus the cache, plus 150 MB a process.');

const faults = entries.flatMap((entry) =>
  PHASES.filter((phase) => entry.median(phase, 'busyCores') < MIN_BUSY_SHARE * threads).map(
    (phase) => `${entry.name} kept ${entry.median(phase, 'busyCores').toFixed(2)} of ${threads} cores busy in ${phase}`,
  ),
);
// llama.cpp's threads spin at every barrier, so sharing a core slows it far more than it slows Octavo.
if (wasCrowded) faults.push('other programs were using these processors');
if (faults.length > 0) {
  console.error(`\nThe rates and ratios are void: ${faults.join('; ')}.`);
  process.exitCode = 1;
} else if (values.chart) {
  const path = packagePath('docs/bench-cpu.svg');
  const chart = drawChart({
    title: 'Octavo and llama.cpp on a CPU, in tokens a second',
    panels: ['Prefill', 'Decoding', `${STREAMS} streams`],
    rows: entries.map((entry) => ({
      name: entry.name,
      isPeer: [flashOn, flashOff].includes(entry),
      rates: PHASES.map((phase) => entry.results.map(({ rates }) => rates[phase])),
    })),
    notes: [
      `${cpus()[0]?.model}, ${threads} threads. Model: ${values.model}, ${megabytes(fileBytes)}. Peer: node-llama-cpp ${PEER_VERSION}.`,
      `Bars are medians of ${rounds} round(s), and whiskers span the slowest to the fastest. Each panel has its own scale, from zero.`,
    ],
  });
  writeFileSync(path, chart);
  console.log(`\nThe chart is in ${path}.`);
}
