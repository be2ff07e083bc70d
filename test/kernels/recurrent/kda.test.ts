import { describe, expect, test } from 'vitest';
import { PENDING_STATE } from '../../../src/channel/layout.js';
import { joined } from '../../../src/checks/formulas.js';
import { FULL, NO_CUDA, openCpu, openCuda, using, worstError } from '../../support/kernels.js';
import { Random } from '../../support/random.js';
import { BACKENDS } from '../attention/devices.js';
import { KdaRunner, KdaText, type Shape } from './kda-problem.js';

// Of a row's root mean square. An output is rounded to float16, whose steps are 2^-10 of values that
// reach 8 times that.
const [ROUNDED, FLOAT32] = [2 ** -7, 1e-4];

// A normed row's root mean square is about 0.5. Where a query is all but orthogonal to the one key that is left, the
// row cancels to far less, and float32 itself leaves it few digits. Its error counts against this much.
const CANCELLED = 2 ** -10;

function worstOf(actual: Float32Array[], expected: Float32Array[]): number {
  expect(actual).toHaveLength(expected.length);
  const errors = expected.map((row, at) => {
    const size = Math.hypot(...row) / Math.sqrt(row.length);
    return worstError(actual[at] as Float32Array, row) * Math.min(1, size / CANCELLED);
  });
  return Math.max(...errors);
}

describe.each(BACKENDS)('on $name', ({ open, narrows }) => {
  const limit = narrows ? ROUNDED : FLOAT32;

  test.each<Shape>([{ length: 150 }, { length: 90, dim: 64, taps: 3 }, { length: 70, dim: 96, taps: 1 }])(
    'any steps give the reference: %j',
    (shape) => {
      const text = new KdaText(shape);
      const expected = text.reference(shape.length);
      for (const rows of [7, 37, 150]) {
        using(open(), (device) => {
          const runner = new KdaRunner(device, text);
          expect(worstOf(runner.runAll(shape.length, rows, true), expected.outputs)).toBeLessThan(limit);
          expect(worstError(runner.state(), expected.state)).toBeLessThan(limit);
        });
      }
    },
  );

  test('rejected drafts and padding leave no trace, even when a step is taken back', () => {
    const [text, random] = [new KdaText({ length: 70 }), new Random(1)];
    using(open(), (device) => {
      const plain = new KdaRunner(device, text);
      const expected = plain.runAll(60, 1, false);
      const runner = new KdaRunner(device, text);
      for (let first = 0, settled = 0; first < 56; ) {
        const real = 1 + random.below(4);
        // It commits no further than the start of the step before, so that one may be run again.
        const state = { source: PENDING_STATE, committedRows: settled - first };
        const outputs = runner.run([{ first, rows: 4, real, state }], false, 2);
        expect(outputs.slice(0, real)).toEqual(expected.slice(first, first + real));
        expect(joined(outputs.slice(4)).every((value) => value === 0)).toBe(true);
        const takesBack = settled < first && random.below(3) === 0;
        [first, settled] = takesBack ? [settled + 1, settled] : [first + real, first];
      }
    });
  });

  test.each([true, false])('a run goes on from a snapshot, beside another; in prefill: %s', (isPrefill) => {
    const text = new KdaText({ length: 140 });
    const expected = text.reference(140).outputs;
    using(open(), (device) => {
      const runner = new KdaRunner(device, text);
      runner.run([{ first: 0, rows: 15 }], isPrefill);
      // The first is one position into the run, and the last row is not committed.
      const snapshots = [16, 64].map((position, slot) => ({ position, slot }));
      runner.run([{ first: 15, rows: 60, state: { snapshots, committedRows: 59 } }], isPrefill);
      const outputs = runner.run(
        [
          { sequence: 1, first: 16, rows: 41, state: { source: 0 } },
          { first: 64, rows: 76, state: { source: 1 } },
        ],
        isPrefill,
      );
      expect(worstOf(outputs, [...expected.slice(16, 57), ...expected.slice(64)])).toBeLessThan(limit);
    });
  });
});

const LENGTH = FULL ? 20_000 : 1000;
const PARALLEL = { keySpread: 0.01, betaBias: 6 };

test.skipIf(NO_CUDA).each<[string, Omit<Shape, 'length'>]>([
  ['nearly parallel keys, and no decay', { ...PARALLEL, forgetBias: () => -20 }],
  ['nearly parallel keys, and the fastest decay', { ...PARALLEL, forgetBias: () => 20 }],
  [
    'nearly parallel keys, and decays at both ends',
    { ...PARALLEL, forgetBias: (channel) => [-20, 20, -10][channel % 3] as number },
  ],
  [
    'unrelated keys, and decays at both ends',
    { keySpread: 4, forgetBias: (channel) => [-20, 20, -10][channel % 3] as number },
  ],
])(`over ${LENGTH} tokens the chunked and the recurrent kernels agree: %s`, (_, shape) => {
  const text = new KdaText({ ...shape, length: LENGTH });
  const run = (device: Parameters<typeof using>[0], rows: number, isPrefill: boolean) =>
    using(device, () => {
      const runner = new KdaRunner(device, text);
      return { outputs: runner.runAll(LENGTH, rows, isPrefill), state: runner.state() };
    });
  const [chunked, recurrent, cpu] = [
    run(openCuda(), 500, true),
    run(openCuda(), 250, false),
    run(openCpu(), 500, true),
  ];
  const errors = [
    worstOf(chunked.outputs, recurrent.outputs),
    worstError(chunked.state, recurrent.state),
    worstOf(recurrent.outputs, cpu.outputs),
  ];
  expect(Math.max(...errors)).toBeLessThan(ROUNDED);
});
