// The search for a GPU's settings. One changes at a time, and a default stays unless a candidate beats it by 3%.
import type { Tuning } from '../../addon/types.js';
import { MIB } from '../../units.js';

export type Setting = keyof Tuning;

/** Seconds, which are the same on every rank. Infinity once the time for tuning has run out. */
export interface Timer {
  decode(tuning: Tuning): number;
  prefill(tuning: Tuning, rows: number): number;
}

const LEAST_GAIN = 1.03;

const DECODE_CANDIDATES: readonly (readonly [Setting, readonly Tuning[Setting][]])[] = [
  ['decodeRoute', ['push', 'two-shot', 'two-level']],
  ['dependentLaunch', [false, true]],
  ['prefetchStride', [32, 64, 128]],
  ['prefetchBytes', [0, 2, 4, 8, 12, 16].map((mib) => mib * MIB)],
];
const PREFILL_ROUTES = ['two-shot', 'two-level', 'ring'] as const;
/** Largest first. Steps of the first size stand for prefill. */
const PREFILL_ROWS = [4096, 2048, 1024, 512];

function fastest(present: Tuning, changes: readonly Tuning[], time: (tuning: Tuning) => number): Tuning {
  let [best, toBeat] = [present, time(present) / LEAST_GAIN];
  for (const change of changes) {
    if (Object.entries(change).every(([name, value]) => present[name as Setting] === value)) continue;
    const seconds = time({ ...present, ...change });
    if (seconds < toBeat) [best, toBeat] = [{ ...present, ...change }, seconds];
  }
  return best;
}

/** The fewest rows from which halving pays at every size. */
function overlapThreshold(present: Tuning, sizes: readonly number[], timer: Timer): number | undefined {
  const { overlapRows = Number.POSITIVE_INFINITY } = present;
  let threshold = present.overlapRows;
  for (const rows of sizes) {
    const isHalved = rows >= overlapRows;
    const opposite = { overlapRows: isHalved ? rows + 1 : rows };
    const flips = fastest(present, [opposite], (tuning) => timer.prefill(tuning, rows)) !== present;
    if (flips) threshold = opposite.overlapRows;
    if (isHalved === flips) break;
  }
  return threshold;
}

/** Only the `open` settings change. A step holds up to `maxRows`. */
export function chooseTuning(defaults: Tuning, open: readonly Setting[], maxRows: number, timer: Timer): Tuning {
  let tuning = defaults;
  for (const [name, values] of DECODE_CANDIDATES) {
    const changes = values.map((value) => ({ [name]: value }));
    if (open.includes(name)) tuning = fastest(tuning, changes, timer.decode);
  }
  const sizes = PREFILL_ROWS.filter((rows) => rows <= maxRows);
  const [most] = sizes;
  if (most === undefined) return tuning;
  const routes = PREFILL_ROUTES.map((prefillRoute) => ({ prefillRoute }));
  if (open.includes('prefillRoute')) tuning = fastest(tuning, routes, (each) => timer.prefill(each, most));
  return open.includes('overlapRows') ? { ...tuning, overlapRows: overlapThreshold(tuning, sizes, timer) } : tuning;
}
