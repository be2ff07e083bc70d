// npm run soak [-- --requests N --connections N --kills N --tp N --seed N --seconds N]
import { parseArgs } from 'node:util';
import { MIB } from '../../src/units.js';
import { soak } from './soak.js';

/** The collector makes resident memory swing, so flat means that its peak stays within this factor. */
const MOST_GROWTH = 1.1;

const DEFAULTS = { requests: 10_000, connections: 256, kills: 20, tp: 2, seed: 1, seconds: 1800 };

const { values } = parseArgs({
  options: Object.fromEntries(Object.keys(DEFAULTS).map((name) => [name, { type: 'string' }])),
});
const settings = { ...DEFAULTS };
for (const name of Object.keys(values) as (keyof typeof DEFAULTS)[]) {
  settings[name] = Number(values[name]);
  if (!Number.isInteger(settings[name]) || settings[name] < 0) throw new Error(`--${name} must be a whole number`);
}

const startedAt = performance.now();
const { outcomes, restarts, preemptions, memory, faults } = await soak({ ...settings, ranks: settings.tp });
const problems = [...faults];
// The first quarter is the heap's warming up.
const quarter = Math.floor(memory.length / 4);
if (quarter > 0) {
  const growth = Math.max(...memory.slice(-quarter)) / Math.max(...memory.slice(quarter, 2 * quarter));
  console.log(`peak memory, last quarter against second: ${growth.toFixed(3)}`);
  if (!(growth <= MOST_GROWTH)) problems.push("the server's memory grew");
} else console.log('too few kills to judge memory');

console.log(`the server's memory at each kill, MiB: ${memory.map((bytes) => Math.round(bytes / MIB)).join(' ')}`);
console.log({
  ...outcomes,
  restarts,
  preemptions,
  faults: problems.length,
  seconds: Math.round((performance.now() - startedAt) / 1000),
});
for (const problem of problems.slice(0, 20)) console.error(problem);
process.exitCode = problems.length > 0 ? 1 : 0;
