import { describe, expect, test } from 'vitest';
import type { BeginStep } from '../../../src/addon/ops.js';
import type { Device } from '../../../src/addon/types.js';
import { CARRIED, Carried } from '../../../src/channel/layout.js';
import { filled, openCpu, readFloats, readInts, runOperations, using } from '../../support/kernels.js';
import { encodeStep, LAST_SAMPLED, type StepDescription } from '../../support/steps.js';
import { BACKENDS } from './devices.js';

const [PAGE, PAGES, CONTEXT, ROWS, STEP_WORDS] = [64, 40, 2 ** 20, 1300, 6000];
const FREQUENCIES = Float32Array.from({ length: 32 }, (_, pair) => 1e6 ** (-pair / 32));

function place(device: Device): BeginStep {
  const ints = (rows: number, width: number) => device.createBuffer({ format: 'i32', rows, width });
  return {
    kind: 'begin_step',
    step: ints(1, STEP_WORDS),
    paging: { rows: ints(ROWS, 4), pageTable: ints(3, CONTEXT / PAGE), pageSize: PAGE },
    lastSampled: filled(device, 'i32', 3, Int32Array.of(500, 501, 502)),
    tokenCache: ints(PAGES * PAGE, 1),
    frequencies: filled(device, 'f32', 32, FREQUENCIES),
    cosSin: device.createBuffer({ format: 'f32', rows: ROWS, width: 64 }),
  };
}

/** Gives the rows as [token, position, sequence, slot]. */
function begin(device: Device, operation: BeginStep, step: StepDescription, rows = step.rows.length): number[][] {
  const words = new Int32Array(STEP_WORDS);
  words.set(encodeStep(step));
  device.write(operation.step, words);
  runOperations(device, [operation], { rows, longest: CONTEXT });
  const laidOut = readInts(device, operation.paging.rows, rows);
  return Array.from({ length: rows }, (_, row) => [...laidOut.subarray(4 * row, 4 * row + 4)]);
}

describe.each(BACKENDS.slice(-2))('begin_step on $name', ({ open }) => {
  test('keeps the page table from step to step, pads, and fills in sampled tokens', () =>
    using(open(), (device) => {
      const operation = place(device);
      const first = begin(device, operation, {
        rows: [
          { token: 11, position: 63, sequence: 2 },
          { token: 12, position: 64, sequence: 2 },
          { token: 13, position: 0, sequence: 1 },
        ],
        pages: [
          { sequence: 2, index: 0, page: 5 },
          { sequence: 2, index: 1, page: 3 },
          { sequence: 1, index: 0, page: 0 },
        ],
      });
      expect(first).toEqual([
        [11, 63, 2, 383],
        [12, 64, 2, 192],
        [13, 0, 1, 0],
      ]);

      const second = begin(device, operation, { rows: [{ token: LAST_SAMPLED, position: 65, sequence: 2 }] }, 3);
      expect(second[0]).toEqual([502, 65, 2, 193]);
      expect(second.slice(1).map((row) => row[1])).toEqual([-1, -1]);
      const tokens = [...readInts(device, operation.tokenCache).entries()].filter(([, token]) => token !== 0);
      expect(tokens).toEqual([
        [0, 13],
        [192, 12],
        [193, 502],
        [383, 11],
      ]);
    }));

  test('takes the tokens, positions and angles of carried rows from the device', () =>
    using(open(), (device) => {
      const left = new Int32Array(3 * Carried.size);
      left.set([63, 3, 70, 71, 72], 2 * Carried.size);
      const operation = { ...place(device), carried: filled(device, 'i32', Carried.size, left) };
      const pages = [5, 3].map((page, index) => ({ sequence: 2, index, page }));
      const rows = [0, 1, 2].map((at) => ({ token: CARRIED - at, position: 66 + at, sequence: 2 }));
      expect(begin(device, operation, { rows, pages })).toEqual([
        [70, 63, 2, 383],
        [71, 64, 2, 192],
        [72, 65, 2, 193],
      ]);
      expect(readFloats(device, operation.cosSin, 3)[2 * 64]).toBeCloseTo(Math.cos(65), 6);
    }));

  test('makes padding of the rows for drafts that were not found', () =>
    using(open(), (device) => {
      const left = new Int32Array(3 * Carried.size);
      left.set([63, 1, 70, 71], 2 * Carried.size);
      const operation = { ...place(device), carried: filled(device, 'i32', Carried.size, left) };
      const rows = [0, 1].map((at) => ({ token: CARRIED - at, position: 63 + at, sequence: 2 }));
      const first = { token: 9, position: 0, sequence: 0 };
      expect(begin(device, operation, { rows: [...rows, first], pages: [{ sequence: 2, index: 0, page: 5 }] })).toEqual(
        [
          [70, 63, 2, 383],
          [0, -1, 2, 0],
          [9, 0, 0, 0],
        ],
      );
      expect(readInts(device, operation.tokenCache).filter((token) => token !== 0)).toEqual(Int32Array.of(9, 70));
    }));

  test.each([0, CONTEXT - 20 * PAGE])('lays out a long chunk from position %i with accurate angles', (start) =>
    using(open(), (device) => {
      const operation = place(device);
      const rows = Array.from({ length: 20 * PAGE }, (_, row) => ({ token: row, position: start + row, sequence: 1 }));
      const pages = Array.from({ length: 20 }, (_, i) => ({ sequence: 1, index: start / PAGE + i, page: 20 + i }));
      expect(begin(device, operation, { rows, pages })).toEqual(
        rows.map((_, row) => [row, start + row, 1, 20 * PAGE + row]),
      );
      const errors = readFloats(device, operation.cosSin, rows.length).map((value, i) => {
        const angle = Math.fround((start + (i >> 6)) * (FREQUENCIES[(i % 64) >> 1] as number));
        return Math.abs(value - (i % 2 ? Math.sin(angle) : Math.cos(angle)));
      });
      expect(errors.reduce((worst, error) => Math.max(worst, error))).toBeLessThan(3e-7);
    }),
  );
});

test('begin_step on the CPU refuses a page outside the cache', () =>
  using(openCpu(), (device) => {
    const step = { rows: [{ token: 1, position: 0, sequence: 0 }], pages: [{ sequence: 0, index: 0, page: PAGES }] };
    expect(() => begin(device, place(device), step)).toThrow(/names page 40, outside 0 to 39/);
  }));
