import { expect, test } from 'vitest';
import { asFloats, StepHeader, StepOutput } from '../../src/channel/layout.js';
import { defaultOutput, StepWriter } from '../../src/channel/step-writer.js';
import { decodeResults, encodeLogitBias, encodeMask, encodeStep } from '../support/steps.js';

test("a step's offsets lead to its lists, and to its reports in the results", () => {
  const step = encodeStep({
    rows: [{ token: 7, position: 40, sequence: 2 }],
    pages: [{ sequence: 2, index: 1, page: 9 }],
    outputs: [
      { row: 0, topCount: 1, logitBias: encodeLogitBias(new Map([[3, -1.5]])) },
      { row: 0, topCount: 2, mask: encodeMask([0, 31, 33], 40), logprobTokens: Int32Array.of(5), seedLow: 0xffffffff },
    ],
  });
  const from = (at: number | undefined, count: number): number[] => [...step.subarray(at, (at as number) + count)];
  const field = (output: number, at: number): number =>
    step[(step[StepHeader.outputsAt] as number) + output * StepOutput.size + at] as number;
  expect(from(0, 4)).toEqual([step.length, 18, 41, 1]);
  expect(from(step[StepHeader.rowsAt], 3)).toEqual([7, 40, 2]);
  expect(from(step[StepHeader.pagesAt], 3)).toEqual([2, 1, 9]);
  expect([field(0, StepOutput.maskAt), field(1, StepOutput.seedLow)]).toEqual([-1, -1]);
  expect([step[field(0, StepOutput.logitBiasAt)], asFloats(step)[field(0, StepOutput.logitBiasAt) + 1]]).toEqual([
    3, -1.5,
  ]);
  expect(from(field(1, StepOutput.maskAt), 2)).toEqual([0x80000001 | 0, 2]);
  expect(from(field(1, StepOutput.logprobTokensAt), 1)).toEqual([5]);

  const results = Int32Array.of(0, 0, 0, 0, 8, 0, 2, 1, 0, 0, 8, 0, 6, 0, 5, 0);
  for (const [at, value] of [5, 11, 13, 15].map((at, index) => [at, [-2, -2, -1, -9][index]] as [number, number]))
    asFloats(results)[at] = value;
  expect(decodeResults(step, results)[1]).toEqual({
    token: 8,
    logprob: -2,
    rank: 2,
    status: 1,
    top: [
      { token: 6, value: -1 },
      { token: 8, value: -2 },
    ],
    logprobTokens: [{ token: 5, value: -9 }],
  });
});

test('a writer refuses to outgrow its limits', () => {
  const writer = new StepWriter({ rows: 1, outputs: 2, stepWords: 52, resultWords: 8 });
  writer.addRow(0, 0, 0);
  expect(() => writer.addRow(0, 1, 0)).toThrow(RangeError);
  expect(() => writer.addOutput(0, { ...defaultOutput(), topCount: 3 })).toThrow(RangeError);
  expect(() => writer.addOutput(0, { ...defaultOutput(), mask: new Int32Array(22) })).toThrow(RangeError);
});
