// npm run soak [-- --requests N --connections N --kills N --heavy N --tp N --seed N --seconds N]
import { parseArgs } from 'node:util';
import { MIB } from '../../src/units.js';
import { soak } from './soak.js';

/** The requests that are open differ from one sample to the next, so flat means a peak within this factor. */
const MAX_GROWTH = 1.1;

/** The promises of docs/api.md, for the demo model. */
const MAX_WAIT_MS = 1000;
const MAX_GROWTH_MIB = 1024;

const DEFAULTS = { requests: 10_000, connections: 256, kills: 20, heavy: 3, tp: 2, seed: 1, seconds: 1800 };

const { values } = parseArgs({
  options: Object.fromEntries(Object.keys(DEFAULTS).map((name) => [name, { type: 'string' }])),
});
const settings = { ...DEFAULTS };
for (const name of Object.keys(values) as (keyof typeof DEFAULTS)[]) {
  settings[name] = Number(values[name]);
  if (!Number.isInteger(settings[name]) || settings[name] < 0) throw new Error(`--${name} must be a whole number`);
}

const startedAt = performance.now();
const { outcomes, restarts, preemptions, memory, faults } = await soak({
  ...settings,
  ranks: settings.tp,
  heavyRounds: 0,
  samplesMemory: true,
});
const problems = [...faults];
// The first quarter is the heap's warming up.
const quarter = Math.floor(memory.length / 4);
if (quarter === 0) console.log('too few kills to judge memory');
for (const kind of ['heap', 'resident'] as const) {
  const sizes = memory.map((sample) => sample[kind] / MIB);
  console.log(`${kind} MiB at each kill: ${sizes.map((size) => size.toFixed(1)).join(' ')}`);
  if (quarter === 0) continue;
  const growth = Math.max(...sizes.slice(-quarter)) / Math.max(...sizes.slice(quarter, 2 * quarter));
  console.log(`its peak in the last quarter against the second: ${growth.toFixed(3)}`);
  if (!(growth <= MAX_GROWTH)) problems.push(`the server's ${kind} memory grew`);
}
if (settings.heavy > 0) {
  const beside = { requests: 0, connections: 8, kills: 0, ranks: 1, samplesMemory: false, heavyRounds: settings.heavy };
  const { harm, ...heavy } = await soak({ ...settings, ...beside });
  const [pause, wait, growth] = [harm.streamPause, harm.healthWait, harm.growth / MIB].map(Math.round) as [
    number,
    number,
    number,
  ];
  console.log(`beside heavy clients: ${heavy.outcomes.right} right replies, a stream paused ${pause} ms at most,`);
  console.log(`/health took ${wait} ms at most, and memory grew by ${growth} MiB`);
  problems.push(...heavy.faults);
  if (Math.max(pause, wait) > MAX_WAIT_MS) problems.push(`a bystander waited over ${MAX_WAIT_MS} ms`);
  if (growth > MAX_GROWTH_MIB) problems.push(`memory grew past the budget of ${MAX_GROWTH_MIB} MiB`);
}
console.log({
  ...outcomes,
  restarts,
  preemptions,
  faults: problems.length,
  seconds: Math.round((performance.now() - startedAt) / 1000),
});
for (const problem of problems.slice(0, 20)) console.error(problem);
process.exitCode = problems.length > 0 ? 1 : 0;
