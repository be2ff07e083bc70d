// The check that every start makes before a weight is read: a device that computes wrongly must not serve.
import { loadAddon } from '../addon/load.js';
import type { Operation } from '../addon/ops.js';
import type { Device, DeviceOptions, ProcessGroupOptions } from '../addon/types.js';
import { asFloats } from '../channel/layout.js';
import { UserError } from '../errors.js';
import { readRows, type Values } from './context.js';
import { splitRows } from './formulas.js';
import { findBrokenLinks } from './links.js';
import { OUTPUTS, SmokeData, type StepShape, TOP_K } from './smoke-data.js';
import { CHECKS } from './table.js';
import type { OpCheck, SmokeCase } from './types.js';

interface Settings {
  readonly tpGroup: Pick<ProcessGroupOptions, 'rank' | 'size'>;
  readonly device: DeviceOptions;
}

/** The prompt crosses top-k. */
const SHORT = { context: 40, promptFrom: 12, selected: TOP_K };

/** Enough keys for split-KV in every row, several rounds of its merge in the first, and ranks that split the indexer's top-k. */
const LONG = { context: 1200, promptFrom: 130, selected: 1088 };

const PREFILL_ROWS = 17;

/**
 * Of a row's root mean square. float16 operands move the worst of a few thousand values by up to 0.5%, and so does an
 * int8 code that two instruction sets round apart. A wrong kernel is off by tens of percent.
 */
const TOLERANCE = 0.02;

/** Of a value: two devices may round it to neighbouring FP8 codes. */
const FP8_STEP = 1 / 16;

/** The bits of the smallest normal float32. In a step's results, what lies below is an integer. */
const MIN_FLOAT_BITS = 1 << 23;

/** Each of an operation's kernels, with the fewest rows that reach it. */
export function stepsFor({ long, poolSize = 1 }: SmokeCase, onGpu: boolean): [name: string, StepShape][] {
  const inPools = (shape: typeof SHORT, scale: number): typeof SHORT => ({
    context: shape.context * scale,
    // Within a pool, so that one straddles two steps.
    promptFrom: shape.promptFrom * scale + (poolSize > 1 ? 1 : 0) + 12 * (scale - 1),
    selected: Math.ceil((shape.selected * scale) / poolSize) * poolSize,
  });
  // Half of the long context, counted in pools, still splits the indexer's top-k.
  const [short, far] = [inPools(SHORT, poolSize), inPools(LONG, Math.ceil(poolSize / 2))];
  const steps: [string, StepShape][] = [
    ['decoding', { ...short, rows: 2 }],
    ['prefill', { ...short, rows: PREFILL_ROWS }],
  ];
  if (long === 'prefill' && onGpu) steps.push(['long prefill', { ...short, rows: 257 }]);
  if (long !== 'context') return steps;
  // A GPU takes another kernel once its blocks outnumber the multiprocessors, and shares the indexer's rows from 8 on.
  for (const rows of onGpu ? [1, 2, 4, 8] : [1]) steps.push(['long-context decoding', { ...far, rows }]);
  return [...steps, ['long-context prefill', { ...far, rows: PREFILL_ROWS }]];
}

/** The first column where two rows differ by more than rounding, or -1. */
function firstDifference(actual: Values, expected: Values, step: number): number {
  if (actual instanceof Int32Array && expected instanceof Int32Array) {
    const [floats, expectedFloats] = [asFloats(actual), asFloats(expected)];
    const isCloseFloat = (i: number): boolean =>
      Math.abs(expected[i] as number) >= MIN_FLOAT_BITS &&
      Math.abs((floats[i] as number) - (expectedFloats[i] as number)) <= TOLERANCE;
    return actual.findIndex((word, i) => word !== expected[i] && !isCloseFloat(i));
  }
  let squares = 0;
  for (let i = 0; i < expected.length; i++) squares += (expected[i] as number) ** 2;
  const allowed = TOLERANCE * Math.sqrt(squares / expected.length);
  for (let i = 0; i < expected.length; i++) {
    const wanted = expected[i] as number;
    if (!(Math.abs((actual[i] as number) - wanted) <= allowed + step * Math.abs(wanted))) return i;
  }
  return -1;
}

/** The rows of every output. */
export function runCase(name: string, { build }: SmokeCase, data: SmokeData): { values: Values; isFp8: boolean }[] {
  const { device, shape } = data;
  const program = device.compile([{ ...build(data), name }]);
  const gathered = { pages: data.gatheredPages, from: shape.rows };
  device.run(program, { rows: shape.rows, outputs: OUTPUTS, longest: shape.context, gathered });
  const outputs = [...data.outputs].flatMap(([buffer, rows]) => {
    const all = splitRows(readRows(device, buffer), buffer.width);
    if (data.unordered.has(buffer)) for (const values of all) values.sort();
    return rows.map((row) => ({ values: all[row] as Values, isFp8: buffer.format === 'fp8' }));
  });
  data.release();
  return outputs;
}

export function smokeCasesOf(operations: readonly Operation[]): Map<string, SmokeCase> {
  const cases = new Map<string, SmokeCase>();
  for (const op of operations) {
    for (const smokeCase of (CHECKS[op.kind] as OpCheck).cases(op)) {
      const name = smokeCase.variant ? `${op.kind} (${smokeCase.variant})` : op.kind;
      if (!cases.has(name)) cases.set(name, smokeCase);
    }
  }
  return cases;
}

/** Says which kernel is wrong, if one is. It goes on to the end, since the other ranks wait in the collectives. */
export function findBrokenKernel(device: Device, settings: Settings, ops: readonly Operation[]): string | undefined {
  const { tpGroup, device: options } = settings;
  const operands = options.kind === 'cpu' ? options.operands : 'float32';
  const reference = loadAddon().openDevice({ kind: 'cpu', threads: 1, operands, isa: 'portable' });
  let verdict: string | undefined;
  try {
    for (const [name, smokeCase] of smokeCasesOf(ops)) {
      for (const [step, shape] of stepsFor(smokeCase, options.kind === 'cuda')) {
        const expected = runCase(
          name,
          smokeCase,
          new SmokeData(reference, shape, tpGroup.size, undefined, smokeCase.poolSize),
        );
        const actual = runCase(
          name,
          smokeCase,
          new SmokeData(device, shape, tpGroup.size, tpGroup.rank, smokeCase.poolSize),
        );
        for (const [row, { values, isFp8 }] of actual.entries()) {
          const expectedRow = expected[row]?.values as Values;
          const column = firstDifference(values, expectedRow, isFp8 ? FP8_STEP : 0);
          if (column < 0) continue;
          const [given, wanted] = [values, expectedRow].map((each) => each[column]?.toPrecision(5));
          verdict ??= `the ${step} kernel of ${name} gives ${given} where the portable CPU kernel gives ${wanted}`;
        }
      }
    }
  } finally {
    reference.close();
  }
  return verdict;
}

export function requireSoundDevice(device: Device, settings: Settings, operations: readonly Operation[]): void {
  const badSenders = findBrokenLinks(device, settings.tpGroup);
  const fault =
    badSenders.length > 0
      ? `it receives stale or wrong data from rank ${badSenders.join(', ')}`
      : findBrokenKernel(device, settings, operations);
  if (!fault) return;
  const place = settings.device.kind === 'cuda' ? `GPU ${settings.device.ordinal}` : device.describe();
  throw new UserError(
    `rank ${settings.tpGroup.rank} on ${place} fails its self-check: ${fault}; run "octavo doctor" with the same flags`,
  );
}
