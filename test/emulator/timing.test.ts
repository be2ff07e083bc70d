// The timing model, on kernels whose time is plain arithmetic.
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { runClient } from '../support/emulator/clients.js';
import { type KernelRecord, timeWork } from '../support/emulator/timing.js';
import { NO_COUNTERS } from '../support/kernels.js';
import { temporaryFolder } from '../support/temporary.js';

const CYCLES_A_MICROSECOND = 2600;
const MULTIPROCESSORS = 188;

/** The code finds 32 MiB of zeros at %d0, and its thread's index in the grid in %r1. Bounds are in cycles. */
function timed(code: string, { blocks = 1, threads = 32, shared = 0 } = {}): KernelRecord {
  const image = join(temporaryFolder(), 'timed.ptx');
  writeFileSync(
    image,
    `.version 8.7
.target sm_90
.address_size 64
.visible .entry timed(.param .u64 memory) {
.reg .b32 %r<4>; .reg .b64 %d<2>; .reg .f32 %f<4>; .reg .pred %p<1>;
ld.param.u64 %d0, [memory];
mov.u32 %r0, 0;
mov.u32 %r1, %ctaid.x;
mov.u32 %r2, %tid.x;
mad.lo.u32 %r1, %r1, ${threads}, %r2;
${code}
ret;
}`,
  );
  const records = timeWork(() => {
    const args = [image, 'timed', blocks, threads, shared, `+${32 << 20}`];
    expect(runClient('run-kernel', args, { settings: { CHECKS: 'none' } }).error).toBe('');
  });
  const record = records.find(({ kind }) => kind === 'kernel') as KernelRecord;
  const bounds = Object.entries(record.bounds).map(([name, time]) => [name, time * CYCLES_A_MICROSECOND]);
  return { ...record, bounds: Object.fromEntries(bounds) };
}

function expectAbout(actual: number, expected: number): void {
  expect(actual / expected).toBeGreaterThan(0.98);
  expect(actual / expected).toBeLessThan(1.04);
}

const adds = (count: number): string => 'add.u32 %r0, %r0, 1;\n'.repeat(count);

/** Each load's address depends on the one before. */
const chase = (hint: string, stride: number, count: number): string =>
  `ld.global${hint}.u64 %d1, [%d0]; add.u64 %d0, %d0, %d1; add.u64 %d0, %d0, ${stride};\n`.repeat(count);

describe.skipIf(NO_COUNTERS)('the timing model', () => {
  test('charges 3 cycles for an instruction', () => {
    expectAbout(timed(adds(1000)).bounds.latency, 3000);
  });

  test.each([
    ['DRAM', chase('', 128, 100), 100 * (864 + 6)],
    ['the L2 cache', chase('.cg', 0, 100), 864 + 99 * 352 + 600],
    ['the L1 cache', chase('', 0, 60), 864 + 59 * 44 + 360],
  ])('follows a chain of loads from %s', (_, code, cycles) => {
    expectAbout(timed(code).bounds.latency, cycles);
  });

  test('lets independent loads overlap', () => {
    const loads = Array.from({ length: 4 }, (_, i) => `ld.global.u32 %r2, [%d0+${128 * i}]; add.u32 %r0, %r0, %r2;`);
    expectAbout(timed(loads.join('\n')).bounds.latency, 864 + 24);
  });

  test('finds a prefetched line in the L2 cache', () => {
    const code = `prefetch.global.L2 [%d0]; ${adds(1000)} bar.sync 0; ${chase('', 0, 1)}`;
    expectAbout(timed(code).bounds.latency, 3000 + 30 + 352);
  });

  test('streams from DRAM at 1.5 TB/s, after one latency', () => {
    const code = `mad.wide.u32 %d0, %r1, 16, %d0; ld.global.v4.f32 {%f0, %f1, %f2, %f3}, [%d0]; add.f32 %f0, %f0, %f1;`;
    const { bounds, dramBytes } = timed(code, { blocks: 8192, threads: 256 });
    expect(dramBytes).toBe(32 << 20);
    expectAbout(bounds.dram, (dramBytes / 1.5e6) * CYCLES_A_MICROSECOND + 864);
  });

  test("shares a scheduler and its tensor core among a multiprocessor's warps", () => {
    expectAbout(timed(adds(1000), { threads: 1024 }).bounds.latency, 8 * 1000);
    const mma =
      'mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%f0,%f1,%f2,%f3}, {%r0,%r0,%r0,%r0}, {%r0,%r0}, {%f0,%f1,%f2,%f3};';
    const { bounds } = timed(mma.repeat(100), { threads: 256 });
    expectAbout(bounds.tensor, 2 * 100 * 16);
    expectAbout(bounds.latency, 2 * 100 * 16);
  });

  test('runs blocks in waves', () => {
    const alone = { threads: 32, shared: 60_000 };
    expectAbout(timed(adds(1000), { ...alone, blocks: MULTIPROCESSORS }).bounds.latency, 3000);
    expectAbout(timed(adds(1000), { ...alone, blocks: MULTIPROCESSORS + 1 }).bounds.latency, 6000);
  });

  const slowIfFirst = `setp.ge.u32 %p0, %r1, 32; @%p0 bra past; ${adds(2000)} past:`;

  test('holds every warp at a barrier until the slowest is there', () => {
    const code = `${slowIfFirst} bar.sync 0; @!%p0 bra end; ${adds(1000)} end:`;
    expectAbout(timed(code, { threads: 64 }).bounds.latency, 9000);
  });

  test('hands the latest arrival to the last block, after 0.9 microseconds of fences and an atomic', () => {
    const arrive = 'membar.gl; atom.global.inc.u32 %r3, [%d0], 63; setp.ne.u32 %p0, %r3, 63; @%p0 bra end; membar.gl;';
    const code = `st.global.u32 [%d0+4], %r0; ${slowIfFirst} ${arrive} ${adds(1000)} end:`;
    expectAbout(timed(code, { blocks: 2 }).bounds.latency, 9000 + 0.9 * CYCLES_A_MICROSECOND);
  });
});
