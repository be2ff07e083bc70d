import { describe, expect, test, vi } from 'vitest';
import { PLANTED, runClient, runKernel, type Settings } from '../support/emulator/clients.js';
import { bankConflictRatio, countWork, trafficOf } from '../support/emulator/counters.js';
import { NO_CUDA } from '../support/kernels.js';

function play(scenario: string, settings: Settings = {}): { lines: string[]; error: string } {
  const { output, error } = runClient('scenarios', [PLANTED, scenario], { settings });
  return { lines: output.toString().trim().split('\n'), error };
}

describe.skipIf(NO_CUDA)('the driver', () => {
  test('shows eight cards, whose memory can all be taken and zeroed', () => {
    expect(play('devices').lines).toEqual([
      '8 devices, the first at 0000:01:00.0 with 188 SMs and 97887 MiB',
      'all of it: CUDA_SUCCESS',
      'last word: 0',
      'more: CUDA_ERROR_OUT_OF_MEMORY',
    ]);
  });

  test('follows its settings and CUDA_VISIBLE_DEVICES', () => {
    vi.stubEnv('CUDA_VISIBLE_DEVICES', '3,1,4,0');
    const { lines } = play('devices', { DEVICES: 4, SMS: 6, MEMORY_MIB: 64 });
    vi.unstubAllEnvs();
    expect(lines[0]).toBe('2 devices, the first at 0000:04:00.0 with 6 SMs and 64 MiB');
    expect(play('devices', { DEVICES: 0 }).error).toContain('CUDA_ERROR_NO_DEVICE');
    expect(play('devices', { CHECKS: 'racs' }).error).toContain('OCTAVO_EMULATOR_CHECKS has an unknown item "racs"');
  });

  test('runs streams beside each other and the host', () => {
    expect(play('streams').lines).toEqual(['while it spins: CUDA_ERROR_NOT_READY', 'result: 7']);
  });

  test('captures forked streams without running them, and replays them', () => {
    expect(play('graphs').lines).toEqual([
      'unjoined: CUDA_ERROR_STREAM_CAPTURE_UNJOINED',
      'joined: CUDA_SUCCESS',
      'captured: 0',
      'replayed: 5',
      'replayed: 6',
    ]);
  });

  test('refuses what CUDA forbids during capture', () => {
    const calls = ['cuStreamSynchronize', 'cuCtxSynchronize', 'cuMemAlloc', 'cuMemFree', 'cuMemcpyDtoH'];
    expect(play('forbidden-in-capture').lines).toEqual(
      calls.flatMap((call) => [
        `${call}: CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED`,
        'then: CUDA_ERROR_STREAM_CAPTURE_INVALIDATED',
      ]),
    );
  });

  test('stops a host that reads device memory', () => {
    expect(play('host-read').error).toMatch(/the host read or wrote device memory.*SIGSEGV/s);
  });

  test('catches a use after free, and keeps the error', () => {
    expect(play('sticky-error').lines).toEqual([
      'launch: CUDA_SUCCESS',
      'wait: CUDA_ERROR_ILLEGAL_ADDRESS',
      'allocate: CUDA_ERROR_ILLEGAL_ADDRESS',
    ]);
  });
});

describe.skipIf(NO_CUDA)('faults on request', () => {
  test.each([
    ['', [1, 2]],
    ['peer-stale', [1, 1]],
    ['peer-silent', [0, 0]],
    ['peer-silent:0-1', [0, 0]],
    ['peer-silent:1-0', [1, 2]],
    ['peer-dies:0', [0, 0]],
    ['peer-dies:1000000', [1, 2]],
  ])('a link between processes under "%s"', (FAULTS, values) => {
    expect(play('peers', { FAULTS })).toEqual({
      lines: values.map((value, i) => `round ${i + 1}: read ${value}, wrote ${value}`),
      error: '',
    });
  });

  test('an absent link', () => {
    expect(play('peers', { FAULTS: 'peer-absent:1-0' }).error).toContain('CUDA_ERROR_PEER_ACCESS_UNSUPPORTED');
  });

  test('out of memory', () => {
    expect(play('streams', { FAULTS: 'out-of-memory:2' }).error).toContain('CUDA_ERROR_OUT_OF_MEMORY');
    expect(play('streams', { FAULTS: 'out-of-memory:3' }).error).toBe('');
  });

  test('a lost device', () => {
    const [fine, lost] = ['launch: CUDA_SUCCESS', 'launch: CUDA_ERROR_LAUNCH_FAILED'];
    expect(play('three-launches', { FAULTS: 'device-lost:2@0' }).lines).toEqual([fine, lost, lost]);
    expect(play('three-launches', { FAULTS: 'device-lost:2@1' }).lines).toEqual([fine, fine, fine]);
  });
});

describe.skipIf(NO_CUDA)('the counters', () => {
  test.each([
    { stride: 1, sectorBytes: 128, conflicts: 1 },
    { stride: 2, sectorBytes: 256, conflicts: 2 },
    { stride: 31, sectorBytes: 1024, conflicts: 1 },
    { stride: 32, sectorBytes: 1024, conflicts: 32 },
  ])('measure words read $stride apart', async ({ stride, sectorBytes, conflicts }) => {
    const parameters = ['@0', stride, '@4096'];
    // The blocks race for the same words, so that distinct bytes differ from all bytes.
    const settings = { CHECKS: 'races,unwritten,barriers,order' };
    const { kernels } = await countWork(() =>
      runKernel({
        image: PLANTED,
        kernel: 'strided',
        grid: 3,
        threads: 32,
        memory: new Int32Array(1088),
        parameters,
        settings,
      }),
    );
    expect(kernels).toMatchObject([{ kernel: 'strided', blocks: 3, threads: 32, sharedBytes: 4096 }]);
    expect(trafficOf(kernels)).toMatchObject({
      bytesRead: 3 * (128 + 256),
      wideBytesRead: 3 * 256,
      sectorBytesRead: 3 * (sectorBytes + 256),
      distinctBytesRead: 128 + 256,
      bytesWritten: 3 * 128,
    });
    expect(bankConflictRatio(kernels)).toBe(conflicts);
  });

  test('tell graphs from launches', async () => {
    expect(await countWork(() => play('graphs'))).toMatchObject({
      launches: 0,
      graphLaunches: 2,
      kernels: { length: 4 },
    });
    expect(await countWork(() => play('three-launches'))).toMatchObject({ launches: 3, synchronizations: 4 });
  });
});
