import { describe, expect, test } from 'vitest';
import { FULL, NO_CUDA } from '../../support/kernels.js';
import { runRanks } from '../../support/ranks.js';
import { GPUS } from './devices.js';
import { ABSENT_RANK, type Absence, type Start } from './link-cases.js';
import { CASES, RANKS, startWith } from './start-with.js';

const broken = (faults: string) => ({ env: { OCTAVO_EMULATOR_FAULTS: faults } });

describe.skipIf(NO_CUDA || process.env.OCTAVO_TEST_GPU === 'real')('links between GPUs', () => {
  test('the description says what was chosen', async () => {
    const choices = [
      GPUS,
      { ...GPUS, allReduce: 'two-shot' },
      { ...GPUS, allReduce: 'host' },
      { ...GPUS, gpus: 1 },
      { ...GPUS, allReduce: 'two-shot', pull: true },
      { ...GPUS, allReduce: 'two-level' },
    ] as const;
    expect(await startWith(choices)).toEqual([
      expect.stringMatching(
        /; all-reduce through peer memory, (push up to \d+ KiB and two-shot above|two-shot at every size)$/,
      ),
      expect.stringMatching(/peer memory, two-shot at every size$/),
      expect.stringMatching(/; all-reduce through host memory, [^.]*$/),
      expect.stringMatching(/ordered by the host and without graphs since ranks share a GPU$/),
      expect.stringMatching(/peer memory, read by the receivers, two-shot at every size$/),
      expect.stringMatching(/^refused: --all-reduce two-level needs an even number of ranks/),
    ]);
  });

  test.each([
    ['peer-absent:2-1', /GPU 1 has no peer access to GPU 2\. .*resizable BAR/],
    ['peer-silent:2-0', /what GPU 2 wrote never reached GPU 0\. .*IOMMU.*ACS/],
    ['peer-stale:0-1', /what GPU 0 wrote .*reached GPU 1.*IOMMU.*ACS/],
    ...(FULL
      ? ['peer-absent', 'peer-silent', 'peer-stale'].map((fault): [string, RegExp] => [
          fault,
          /cannot be used: .*GPU \d.* GPU \d/,
        ])
      : []),
  ])('%s falls back to host memory, or is refused if peer memory was asked for', async (fault, cause) => {
    const [fallback, refusal] = await startWith([GPUS, { ...GPUS, allReduce: 'peer' }], broken(fault));
    expect(fallback).toMatch(/all-reduce through host memory, .*\. Peer memory cannot be used: /);
    expect(fallback).toMatch(cause);
    expect(refusal).toMatch(/^refused: --all-reduce peer fails/);
    expect(refusal).toMatch(cause);
  });

  // The light tests send under 1 MB over a link, the timings a few more, and a 512-row sum 4 MB.
  test.each([1_000_000, ...(FULL ? [3_500_000] : [])])(
    'a link that dies after %i bytes is left for host memory',
    async (bytes) => {
      const options = { ...broken(`peer-dies:${bytes}:1-2`), timeoutMs: 20_000 };
      const [fallback] = await startWith([{ ...GPUS, allReduce: bytes > 1_000_000 ? 'two-shot' : 'auto' }], options);
      expect(fallback).toMatch(
        /through host memory, .*cannot be used: under sustained traffic, GPU \d stopped hearing/,
      );
    },
  );

  test('steps whose graphs one rank cannot make are launched kernel by kernel on all', async () => {
    expect(await startWith([GPUS], broken('graph-fails:3@1'))).toEqual([expect.stringMatching(/through peer memory/)]);
  });

  test.runIf(FULL)(
    'peer memory that is far slower than host memory is passed over, unless it was asked for',
    async () => {
      expect(await startWith([GPUS, { ...GPUS, allReduce: 'peer' }], broken('peer-slow:0-1'))).toEqual([
        expect.stringMatching(/through host memory, .*Peer memory works, but took \d+ times as long.*ACS/),
        expect.stringMatching(/through peer memory/),
      ]);
    },
  );

  test('a GPU that fails during the test of peer memory ends the start with a remedy', async () => {
    const env = { OCTAVO_EMULATOR_FAULTS: 'device-lost:2' };
    const starts = await runRanks<Start[]>(2, CASES, 'start', [GPUS], { env });
    const refusal = expect.stringMatching(/the test of peer memory made GPU \d fail .*--all-reduce host/);
    expect(starts.flat()).toEqual([{ refusal }, { refusal }]);
  });

  // Long enough for ranks to start on a busy machine. The waits run side by side.
  const timeoutMs = 10_000;
  test.concurrent.each([
    ['two-shot', 'all_reduce_rms_norm'],
    ['auto', 'sample'],
    ...(FULL ? [['push', 'all_reduce_rms_norm'] as const] : []),
  ] as const)('a rank that stays away from %s %s is named', async (allReduce, operation) => {
    const absence: Absence = { choice: { ...GPUS, allReduce }, operation, aborts: false };
    const errors = await runRanks<string>(RANKS, CASES, 'runWithAbsentRank', absence, { timeoutMs });
    const error = (rank: number) =>
      `rank ${rank} (GPU ${rank}) heard nothing from rank ${ABSENT_RANK} (GPU ${ABSENT_RANK}) for ${timeoutMs} ms`;
    expect(errors).toEqual([error(0), '', error(2)]);
  });

  test('an abort ends a wait long before its deadline', async () => {
    const absence: Absence = {
      choice: { ...GPUS, allReduce: 'push' },
      operation: 'all_reduce_rms_norm',
      aborts: true,
    };
    expect(await runRanks<string>(2, CASES, 'runWithAbsentRank', absence)).toEqual(['the ranks were told to stop', '']);
  });
});
