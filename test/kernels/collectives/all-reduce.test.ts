import { expect, test } from 'vitest';
import { addon, FULL, NO_CUDA, openCpu, openCuda, using, worstError } from '../../support/kernels.js';
import {
  type AllReduceCase,
  type AllReduceOutcome,
  reduceAll,
  referenceAllReduce,
  runAllReduce,
} from './all-reduce-cases.js';
import { CPU, type DeviceChoice, onEachChoice } from './devices.js';

const CASES = new URL('./all-reduce-cases.ts', import.meta.url);

// Errors are shares of a row's root mean square, and its largest values are about 4 times that.
const FLOAT32 = 16 * 2 ** -22;
const ONE_FLOAT16_ROUNDING = 4 * 2 ** -11;

const SMALL: readonly AllReduceCase[] = [
  { rows: 1, width: 6144, accumulate: true },
  { rows: 4, width: 6144, accumulate: false, idleRank: 1 },
  { rows: 3, width: 32, accumulate: true, idleRank: 0 },
  { rows: 37, width: 352, accumulate: true },
  { rows: 2, width: 7168 + 2080, accumulate: true },
  { rows: 2, width: 96, accumulate: true, spread: 1e12 },
  { rows: 2, width: 96, accumulate: false, spread: 1e-20 },
];

function expectMatchesReference(
  each: AllReduceCase,
  ranks: number,
  kind: 'cpu' | 'cuda',
  actual: AllReduceOutcome,
): void {
  const expected = referenceAllReduce(each, ranks);
  // Between GPUs each term is rounded to float16, and so are their sums.
  const wire = kind === 'cuda' && ranks > 1 ? 2 * ONE_FLOAT16_ROUNDING : FLOAT32;
  const operand = wire + (kind === 'cuda' ? ONE_FLOAT16_ROUNDING : 0);
  const label = JSON.stringify(each);
  expect(worstError(actual.residual, expected.residual, each.width), label).toBeLessThan(wire);
  expect(worstError(actual.exactOutput, expected.output, each.width), label).toBeLessThan(wire);
  expect(worstError(actual.output, expected.output, each.width), label).toBeLessThan(operand);
}

function bitsOf(outcomes: readonly AllReduceOutcome[]): Buffer {
  const arrays = outcomes.flatMap(({ residual, output, exactOutput }) => [residual, output, exactOutput]);
  return Buffer.concat(arrays.map((array) => new Uint8Array(array.buffer, array.byteOffset, array.byteLength)));
}

test.each(addon.cpuIsas)('all_reduce_rms_norm on one %s rank', (isa) => {
  using(openCpu({ isa, threads: 2 }), (device) => {
    for (const each of SMALL) expectMatchesReference(each, 1, 'cpu', runAllReduce(device, 0, each));
  });
});

test.skipIf(NO_CUDA)('all_reduce_rms_norm on one GPU', () => {
  using(openCuda(), (device) => {
    for (const each of SMALL) expectMatchesReference(each, 1, 'cuda', runAllReduce(device, 0, each));
  });
});

async function expectOneSum(
  ranks: number,
  choices: readonly DeviceChoice[],
  cases: readonly AllReduceCase[],
): Promise<void> {
  const [first = [], ...others] = (await onEachChoice(ranks, choices, [CASES, reduceAll], cases)).flat();
  const { kind } = choices[0] as DeviceChoice;
  for (const [index, each] of cases.entries())
    expectMatchesReference(each, ranks, kind, first[index] as AllReduceOutcome);
  const bits = bitsOf(first);
  expect(others.map((other) => bitsOf(other).equals(bits))).not.toContain(false);
}

const TP_SIZES = FULL ? [2, 3, 8, 16] : [3];

test.each(TP_SIZES)('%i CPU ranks get the sum, with the same bits', async (ranks) => {
  // More rows than a mailbox holds at once.
  await expectOneSum(ranks, [CPU], [...SMALL, { rows: ranks <= 3 ? 181 : 19, width: 6144, accumulate: true }]);
});

test.skipIf(NO_CUDA).each([4, ...TP_SIZES])(
  '%i GPU ranks get the sum, with the same bits by every route',
  async (ranks) => {
    const routes: DeviceChoice[] = [
      { kind: 'cuda', allReduce: 'push' },
      { kind: 'cuda', allReduce: 'two-shot' },
      { kind: 'cuda', allReduce: 'host' },
      { kind: 'cuda', allReduce: 'two-shot', gpus: 1 },
      { kind: 'cuda', allReduce: 'push', gpus: 1 },
      { kind: 'cuda', allReduce: 'push', pull: true },
      { kind: 'cuda', allReduce: 'two-shot', pull: true },
    ];
    if (ranks >= 4) {
      const twoLevel = { kind: 'cuda', allReduce: 'two-level' } as const;
      routes.push(twoLevel, { ...twoLevel, pull: true }, { ...twoLevel, gpus: 1 });
    }
    // More rows than a launch has blocks, and in the full run more spans than there are channels.
    const long = FULL && ranks <= 3 ? { rows: 181, width: 6144 } : { rows: 200, width: 64 };
    await expectOneSum(ranks, routes, [...SMALL, { ...long, accumulate: true }]);
  },
);

test.skipIf(NO_CUDA).each(FULL ? [2, 3, 8] : [3])('a ring of %i GPUs gives every rank the same sum', async (ranks) => {
  // In the full run, more rows than one lap holds.
  const long = FULL && ranks === 2 ? { rows: 4200, width: 6144 } : { rows: 200, width: 64 };
  await expectOneSum(ranks, [{ kind: 'cuda', allReduce: 'ring' }], [...SMALL, { ...long, accumulate: true }]);
});
