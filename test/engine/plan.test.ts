import { describe, expect, test } from 'vitest';
import { coreQuota, type FileReader, memoryQuota } from '../../src/cgroup.js';
import { type EngineArgs, engineConfig } from '../../src/engine/config/config.js';
import { cpusNear, type Host, isNvidiaGpu } from '../../src/engine/planning/host.js';
import type { ModelFootprint } from '../../src/engine/planning/memory-plan.js';
import { type EnginePlan, planEngine } from '../../src/engine/planning/plan.js';
import { UserError } from '../../src/errors.js';
import { GIB } from '../../src/units.js';
import { GPU, LARGE_HOST, SMALL_MODEL } from '../support/engine/scripted-engine.js';

const LARGE_MODEL: ModelFootprint = {
  vocabularySize: 154_880,
  contextLength: 202_752,
  cacheBytesPerToken: 78 * 704 * 2,
  weightBytes: (ranks) => Array(ranks).fill((400 * GIB) / ranks),
  activationBytes: () => GIB,
  graphBytes: () => 0,
};

const NO_DRIVER: Partial<Host> = {
  listGpus: () => {
    throw new Error('libcuda.so.1 was not found');
  },
};

function plan(
  options: Partial<EngineArgs>,
  host: Partial<Host> = {},
  model = SMALL_MODEL,
): EnginePlan & { notices: string[] } {
  const notices: string[] = [];
  const config = engineConfig({ modelPath: 'm.gguf', ...options });
  const notify = (level: string, message: string): number => notices.push(`${level}: ${message}`);
  return { ...planEngine(config, model, { ...LARGE_HOST, ...host }, notify), notices };
}

describe('devices', () => {
  test('prefetch 8 MiB of weights in an all-reduce, or what is asked', () => {
    expect(plan({}).devices[0]).toMatchObject({ kind: 'cuda', prefetchBytes: 8 << 20 });
    expect(plan({ weightPrefetchMib: 0 }).devices[0]).toMatchObject({ prefetchBytes: 0 });
  });

  test('GPUs are used when there are any', () => {
    expect(plan({ tensorParallelSize: 2, devices: [5, 3], enforceEager: true })).toMatchObject({
      device: 'cuda',
      devices: [5, 3].map((ordinal) => ({ kind: 'cuda', ordinal, graphs: false })),
      notices: [],
    });
  });

  test.each<[Partial<Host>, string]>([
    [NO_DRIVER, 'libcuda.so.1 was not found'],
    [{ listGpus: () => [] }, 'no GPU was found'],
    [{ listGpus: () => [{ ...GPU, architecture: 75 }] }, 'is sm_75'],
  ])('the CPU is never chosen silently, and never when CUDA was asked for (%#)', (host, reason) => {
    const onCpu = { device: 'cpu', notices: [expect.stringContaining(reason)] };
    expect(plan({}, { ...host, hasNvidiaGpu: () => false })).toMatchObject(onCpu);
    expect(() => plan({ device: 'cuda' }, host)).toThrow(reason);
    // With a card in the machine, only the demo goes on.
    expect(() => plan({}, host)).toThrow(new RegExp(`has an NVIDIA GPU.*${reason}.*--device cpu`));
    expect(plan({ cpuMayStandIn: true }, host)).toMatchObject(onCpu);
    expect(plan({ device: 'cpu' }, host)).toMatchObject({ device: 'cpu', notices: [] });
  });

  test.each([
    ['0x10de', '0x030200', true],
    ['0x10de', '0x030000', true],
    ['0x10de', '0x040300', false],
    ['0x1002', '0x030000', false],
  ])('PCI vendor %s and class %s: an NVIDIA GPU is %s', (vendor, kind, expected) => {
    const read: FileReader = (path) => `${path.endsWith('0000:c1:00.0/vendor') ? vendor : kind}\n`;
    expect(isNvidiaGpu(read, '0000:c1:00.0')).toBe(expected);
  });

  test.each([
    ['0-7', '2-3,6', [2, 3, 6]],
    ['0,3-4', '2-3,6', [3]],
    ['0-1', '2-3,6', undefined],
    ['0-7', '0-7', undefined],
    ['0-7', undefined, undefined],
  ])("with processors %s allowed and %s on its GPU's node, a worker is bound to %j", (allowed, local, expected) => {
    const files: Record<string, string | undefined> = {
      '/proc/self/status': `Cpus_allowed:\tff\nCpus_allowed_list:\t${allowed}\nMems_allowed_list:\t0-1\n`,
      '/sys/bus/pci/devices/0000:c1:00.0/local_cpulist': local,
    };
    expect(cpusNear((path) => files[path], '0000:C1:00.0')).toEqual(expected);
  });

  test("a short deadline for steps leaves a load's alone", () => {
    expect(plan({ stepTimeout: 2 })).toMatchObject({
      config: { executor: { stepTimeout: 2 } },
      loadTimeoutSeconds: 600,
    });
    expect(plan({ stepTimeout: 900 })).toMatchObject({ loadTimeoutSeconds: 900 });
  });

  test('ranks share out the cores, and the dtype picks the operands', () => {
    const first = (options: Partial<EngineArgs>): unknown => plan({ device: 'cpu', ...options }).devices[0];
    expect(first({ tensorParallelSize: 3 })).toEqual({ kind: 'cpu', threads: 5, operands: 'int8' });
    expect(first({ dtype: 'float16', threads: 2 })).toEqual({ kind: 'cpu', threads: 2, operands: 'int16' });
    expect(first({ dtype: 'float32', threads: 2 })).toEqual({ kind: 'cpu', threads: 2, operands: 'float32' });
    expect(plan({ device: 'cpu', tensorParallelSize: 8 }, { cores: 2 }).devices[7]).toMatchObject({ threads: 1 });
    expect(plan({ dtype: 'bfloat16' }).notices).toEqual([expect.stringContaining('served as float16')]);
  });
});

describe('memory', () => {
  test("a GPU's graphs come out of the cache, unless there are none", () => {
    const withGraphs = { ...LARGE_MODEL, graphBytes: () => 30 * GIB };
    const options = { tensorParallelSize: 8, maxModelLen: 200_000 };
    expect(() => plan(options, {}, withGraphs)).toThrow('does not fit');
    expect(plan({ ...options, enforceEager: true }, {}, withGraphs).limits.length).toBe(200_000);
  });

  test('on GPUs the cache is what the ranks find free, up to what the sequences could use', () => {
    expect(plan({ tensorParallelSize: 8 }, {}, LARGE_MODEL)).toMatchObject({
      cache: { utilization: 0.92, maxPages: (256 * 202_752) / 64 },
      minPages: 1,
      limits: { rows: 8192, sequences: 256, pageSize: 64, length: 202_752 },
    });
    expect(plan({ maxModelLen: 1000 }).minPages).toBe(16);
  });

  test('on the CPU the copies of the cache take half of what is spare, or what the length needs', () => {
    const host = { availableMemory: GIB };
    const bytes = (options: Partial<EngineArgs>): number =>
      (plan({ device: 'cpu', tensorParallelSize: 4, ...options }, host).cache as { pages: number }).pages *
      16 *
      1000 *
      4;
    expect(bytes({}) / GIB).toBeCloseTo((1 - 4 * 0.09375) / 2, 3);
    expect(bytes({ maxModelLen: 160_000 })).toBe(160_000 * 1000 * 4);
    expect(bytes({ maxModelLen: 160, maxNumSeqs: 2 })).toBe(2 * 160 * 1000 * 4);
  });

  test('a given size is used, and a length that was not given shrinks to it', () => {
    expect(plan({ kvCacheMemoryBytes: 1e6 })).toMatchObject({ cache: { pages: 15 }, limits: { length: 960 } });
    expect(plan({ kvCacheMemoryBytes: 1e6, numGpuBlocksOverride: 3 }).cache).toEqual({ pages: 3 });
    expect(plan({ numGpuBlocksOverride: 1e9, maxModelLen: 64, maxNumSeqs: 2 }).cache).toEqual({ pages: 2 });
  });

  test('a step holds no more rows than the sequences can, and no more sequences than rows', () => {
    expect(plan({ maxModelLen: 10, maxNumSeqs: 3 }).limits).toMatchObject({ rows: 30, outputs: 30 });
    expect(plan({ maxNumBatchedTokens: 8 }).limits).toMatchObject({ rows: 8, sequences: 8, outputs: 8 });
    expect(plan({ device: 'cpu', maxNumSeqs: 1024 }).limits).toMatchObject({ rows: 1024, sequences: 1024 });
  });
});

test.each<[Partial<EngineArgs>, RegExp, ModelFootprint?]>([
  [{ tensorParallelSize: 9 }, /9 ranks need 9 GPUs, but there are only 8/],
  [{ tensorParallelSize: 2, devices: [1] }, /one for each of the 2 ranks/],
  [{ tensorParallelSize: 8, devices: [0, 1, 2, 3, 4, 5, 6, 6] }, /needs 102.0 GiB on GPU 6/, LARGE_MODEL],
  [{ devices: [8] }, /there is no GPU 8/],
  [{ dtype: 'int8' }, /--dtype int8 is not served on a GPU/],
  [{ dtype: 'float32' }, /--dtype float32 is not served on a GPU/],
  [{ maxModelLen: 200_001 }, /more than the model's context of 200000/],
  [{ kvCacheMemoryBytes: 100 }, /one page of 64 tokens is 64000 bytes/],
  [{ numGpuBlocksOverride: 2, maxModelLen: 129 }, /holds 128 tokens.*at least 192000 bytes/],
  [
    { tensorParallelSize: 4 },
    /does not fit: it needs 101.0 GiB on GPU 0.*may use 88.3 GiB of its 96.0 GiB/,
    LARGE_MODEL,
  ],
  [{ device: 'cpu' }, /does not fit: on the CPU it needs 401.1 GiB of memory, and 64.0 GiB/, LARGE_MODEL],
  [{ tensorParallelSize: 8, kvCacheMemoryBytes: 50 * GIB }, /a cache of \d+ tokens does not fit/, LARGE_MODEL],
  [{ tensorParallelSize: 5, maxModelLen: 200_000 }, /of 200000 does not fit.*lower it to 71552/, LARGE_MODEL],
])('%j is refused', (options, message, model = SMALL_MODEL) => {
  expect(() => plan(options, {}, model)).toThrow(UserError);
  expect(() => plan(options, {}, model)).toThrow(message);
});

describe('cgroups', () => {
  const files =
    (own: string, contents: Record<string, string>): FileReader =>
    (path) =>
      path === '/proc/self/cgroup' ? own : contents[path.replace('/sys/fs/cgroup/', '')];

  test("version 2: a parent's limit binds, and cached files count as free", () => {
    const read = files('0::/pod/server\n', {
      'pod/server/memory.max': 'max\n',
      'pod/server/cpu.max': 'max 100000\n',
      'pod/memory.max': '1000\n',
      'pod/memory.current': '900\n',
      'pod/memory.stat': 'anon 400\ninactive_file 300\nactive_file 200\n',
      'pod/cpu.max': '250000 100000\n',
    });
    expect([memoryQuota(read), coreQuota(read)]).toEqual([600, 3]);
  });

  test("version 1, in a container that sees the host's path", () => {
    const read = files('4:memory:/docker/abc\n3:cpu,cpuacct:/docker/abc\n', {
      'memory/memory.limit_in_bytes': '1000\n',
      'memory/memory.usage_in_bytes': '900\n',
      'memory/memory.stat': 'inactive_file 1\ntotal_inactive_file 300\ntotal_active_file 0\n',
      'cpu/cpu.cfs_quota_us': '200000\n',
      'cpu/cpu.cfs_period_us': '100000\n',
    });
    expect([memoryQuota(read), coreQuota(read)]).toEqual([400, 2]);
  });

  test('none', () => {
    expect([memoryQuota(() => undefined), coreQuota(() => undefined)]).toEqual([Infinity, Infinity]);
  });
});
