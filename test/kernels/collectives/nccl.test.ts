// Our use of NCCL, against a stand-in: the library itself cannot run on the virtual GPU.
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { EMULATOR_FOLDER } from '../../support/emulator/clients.js';
import { FULL, NO_CUDA, worstError } from '../../support/kernels.js';
import { runRanks } from '../../support/ranks.js';
import { type AllReduceCase, reduceAll, referenceAllReduce } from './all-reduce-cases.js';
import { type DeviceChoice, onEachChoice } from './devices.js';
import { CASES, startWith } from './start-with.js';

const TRIED: DeviceChoice = { kind: 'cuda', ncclLibrary: join(EMULATOR_FOLDER, 'libnccl-stand-in.so') };
const FORCED: DeviceChoice = { ...TRIED, allReduce: 'nccl' };

/** Two roundings of a row's largest values, which are about 4 times its root mean square: as Octavo's own routes. */
const FLOAT16_SUMS = 2 * 4 * 2 ** -11;

const planted = (fault: string) => ({ env: { OCTAVO_EMULATOR_NCCL: fault, OCTAVO_EMULATOR_CHECKS: 'none' } });

describe.skipIf(NO_CUDA || process.env.OCTAVO_TEST_GPU === 'real')('NCCL', () => {
  test('runs steps in graphs when it is asked for', async () => {
    expect(await startWith([FORCED], planted(''))).toEqual([expect.stringMatching(/by NCCL 2.27.3 at every size$/)]);
  });

  test('gives float16 sums with the same bits on every rank, in slices, and for a rank with no share', async () => {
    const cases: AllReduceCase[] = [
      { rows: 3, width: 6144, accumulate: true, idleRank: 1 },
      { rows: FULL ? 1400 : 37, width: 6144, accumulate: false },
    ];
    const work = [new URL('./all-reduce-cases.ts', import.meta.url), reduceAll] as const;
    const [[first = [], ...others] = []] = await onEachChoice(3, [FORCED], work, cases, planted(''));
    for (const [index, each] of cases.entries()) {
      const { residual, output } = referenceAllReduce(each, 3);
      const actual = first[index] as (typeof first)[number];
      expect(worstError(actual.residual, residual, each.width)).toBeLessThan(FLOAT16_SUMS);
      expect(worstError(actual.exactOutput, output, each.width)).toBeLessThan(FLOAT16_SUMS);
      for (const other of others)
        expect(Buffer.from(other[index]?.residual.buffer ?? '').equals(Buffer.from(actual.residual.buffer))).toBe(true);
    }
  });

  test.each([
    ['old', /NCCL cannot be used: it is older than 2.17/],
    ['no-start', /ncclCommInitRankConfig failed: a system call failed/],
    ['disagrees', /its sums differ from rank to rank/],
    ...(FULL ? [['wrong', /it gave wrong sums/] as [string, RegExp]] : []),
  ])('is left, or refused if it was asked for: %s', async (fault, cause) => {
    const [fallback, refusal] = await startWith([TRIED, FORCED], planted(fault));
    expect(fallback).toMatch(/all-reduce through peer memory, [^N]*\. NCCL/);
    expect(fallback).toMatch(cause);
    expect(refusal).toMatch(/^refused: --all-reduce nccl fails/);
    expect(refusal).toMatch(cause);
  });

  test.runIf(FULL).each([
    ['stuck-start', /ncclCommInitRankConfig did not end in 20000 ms/],
    ['stuck', /an all-reduce did not end in 20000 ms/],
  ])('is left at the deadline: %s', async (fault, cause) => {
    expect(await startWith([TRIED], planted(fault))).toEqual([expect.stringMatching(cause)]);
  });

  test.runIf(FULL).each([
    [{ OCTAVO_EMULATOR_FAULTS: 'slow-kernel:all_reduce_two_shot' }, /, and NCCL 2.27.3 from \d+ KiB$/],
    [{ OCTAVO_EMULATOR_NCCL: 'slow' }, /, which NCCL 2.27.3 does not beat$/],
  ])('is chosen by its speed: %o', async (fault, choice) => {
    const env = { ...planted('').env, ...fault };
    expect(await startWith([TRIED], { env })).toEqual([expect.stringMatching(choice)]);
  });

  test('is named when it fails in a step, though it cannot be aborted while graphs hold it', async () => {
    await expect(runRanks(2, CASES, 'start', [FORCED], planted('dies'))).rejects.toThrow(
      /NCCL 2.27.3: an all-reduce failed: a peer went away/,
    );
  });

  test('says why it cannot be opened', async () => {
    const missing = { ncclLibrary: join(EMULATOR_FOLDER, 'no-such-library.so') };
    const choices: DeviceChoice[] = [
      { ...TRIED, ...missing },
      { ...FORCED, ...missing },
      { kind: 'cuda', allReduce: 'nccl' },
      { ...FORCED, gpus: 1 },
    ];
    expect(await startWith(choices, planted(''))).toEqual([
      expect.stringMatching(/NCCL cannot be used: .*no-such-library.so/),
      expect.stringMatching(/^refused: .*no-such-library.so/),
      'refused: --all-reduce nccl fails: OCTAVO_NCCL is off',
      'refused: --all-reduce nccl fails: NCCL needs a GPU for each rank',
    ]);
  });
});
