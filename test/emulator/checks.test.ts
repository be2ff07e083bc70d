import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test, vi } from 'vitest';
import { type KernelRun, type Outcome, PLANTED, runKernel, wordsOf } from '../support/emulator/clients.js';
import { NO_CUDA } from '../support/kernels.js';
import { temporaryFolder } from '../support/temporary.js';

function run(kernel: string, bug: number, rest: Partial<KernelRun> = {}): Outcome {
  const parameters = ['@0', bug, '+256'];
  return runKernel({ image: PLANTED, kernel, threads: 64, memory: new Int32Array(64), parameters, ...rest });
}

describe.skipIf(NO_CUDA)('a planted bug is caught, and the kernel without it runs clean', () => {
  test.each([
    ['global_overrun', /ILLEGAL_ADDRESS: out-of-bounds write of 4 bytes at offset 256 of an allocation of 256/],
    ['global_misaligned', /MISALIGNED_ADDRESS: misaligned write of 8 bytes/],
    ['null_pointer', /ILLEGAL_ADDRESS: out-of-bounds write .* in no allocation/],
    ['shared_overrun', /ILLEGAL_ADDRESS: out-of-bounds write of 4 bytes at offset 256 of 256 bytes of shared/],
    ['local_overrun', /ILLEGAL_ADDRESS: out-of-bounds read .* of local memory/],
    ['unknown_instruction', /ILLEGAL_INSTRUCTION: unknown instruction "vadd4/],
    ['failed_assertion', /ASSERT: assertion `!bug` failed/],
    ['read_after_write', /race: .* with no barrier between/],
    ['write_after_read', /race: .* with no barrier between/],
    ['race_after_many_barriers', /race: .* with no barrier between/],
    ['write_after_write', /race: write .* wrote/],
    ['missing_syncwarp', /race: read .* wrote with no __syncwarp/],
    ['overwritten_broadcast', /race: write .* several lanes of warp \d read/],
    ['narrow_syncwarp', /race: read .* wrote with no __syncwarp/],
    ['neighbouring_bytes', /race: .* with no barrier between/],
    ['named_barrier', /race: .* with no barrier between/],
    ['atomic_beside_read', /race: /],
    ['copy_not_awaited', /read of shared memory .* has waited for its cp.async/],
    ['copy_awaited_late', /read of shared memory .* has waited for its cp.async/],
    ['unwritten_shared', /read of shared memory that nothing wrote, at offset 252/],
    ['unwritten_global', /read of global memory that nothing wrote, at offset 252/],
    ['barrier_for_some_warps', /only some threads reach a barrier/],
    ['barrier_for_some_lanes', /only lanes 0x7fffffff reach a warp operation or barrier/],
    ['barrier_never_filled', /deadlock: only warps 0x3 reach barrier 1/],
    ['shuffle_for_some_lanes', /only lanes 0x0000ffff reach a warp operation/],
    ['shuffle_outside_mask', /mask 0x7fffffff leaves it out/],
    ['mma_for_some_lanes', /only lanes 0xfffffffe reach a matrix instruction/],
  ])('%s', (kernel, message) => {
    for (const SEED of [1, 2, 3]) {
      expect(run(kernel, 0, { settings: { SEED } }).error).toBe('');
      const { error } = run(kernel, 1, { settings: { SEED } });
      expect(error).toMatch(message);
      expect(error).toMatch(new RegExp(`in kernel ${kernel} at .*planted\\.cu:\\d+`));
    }
  });

  test.each(['release_before_barrier', 'missing_fence', 'missing_acquire_fence', 'relaxed_flag'])('%s', (kernel) => {
    for (const SEED of [1, 2, 3]) {
      expect(run(kernel, 0, { grid: 4, settings: { SEED } }).error).toBe('');
      expect(run(kernel, 1, { grid: 4, settings: { SEED } }).error).toMatch(/race: .* with no release and acquire/);
    }
  });

  const [WAIT, READ, WRITE] = ['griddepcontrol.wait;', 'ld.global.b32 %r, [%d];', 'st.global.b32 [%d], 1;'];

  test.each([
    [[WAIT, READ, WRITE], /^$/],
    [[READ, WAIT, WRITE], /race: read of what the launch before wrote, before griddepcontrol.wait/],
    [[WRITE, WAIT], /race: write to global memory before griddepcontrol.wait/],
    [[WAIT, READ.replace('.b32', '.nc.b32'), WRITE], /race: read .* through the non-coherent cache/],
    [[READ], /is a dependent launch, and never waits/],
  ])('under dependent launch: %j', (lines, message) => {
    const image = join(temporaryFolder(), 'dependent.ptx');
    const start = '.reg .b32 %r; .reg .b64 %d; ld.param.u64 %d, [words];';
    const entry = `.visible .entry lines(.param .u64 words) { ${start} ${lines.join(' ')} ret; }`;
    writeFileSync(image, `.version 8.7\n.target sm_90\n.address_size 64\n${entry}`);
    vi.stubEnv('DEPENDENT', '1');
    const { error } = runKernel({ image, kernel: 'lines', threads: 1, memory: new Int32Array(1), parameters: ['@0'] });
    vi.unstubAllEnvs();
    expect(error).toMatch(message);
  });

  test('the line named is the faulty one, and bounds need no switch', () => {
    const { error } = run('shared_overrun', 1, { settings: { CHECKS: 'none' } });
    const lines = readFileSync(new URL('clients/planted.cu', import.meta.url), 'utf8').split('\n');
    expect(lines[Number(/planted\.cu:(\d+)/.exec(error)?.[1]) - 1]).toContain('tile[threadIdx.x + bug] = 1');
    expect(error).toContain('block (0,0,0), thread 63');
  });
});

describe.skipIf(NO_CUDA)('scheduling', () => {
  test.each([
    ['blocks', { grid: 16, threads: 32 }],
    ['warps', { grid: 1, threads: 512 }],
  ])('the order of %s follows the seed', (_, shape) => {
    const tickets = (SEED: number): number[] => [
      ...wordsOf(run('take_tickets', 0, { ...shape, settings: { SEED } })).slice(1, 17),
    ];
    const inOrder = Array.from({ length: 16 }, (_, i) => i);
    expect(tickets(1).sort((a, b) => a - b)).toEqual(inOrder);
    expect(tickets(1)).toEqual(tickets(1));
    expect(tickets(1)).not.toEqual(inOrder);
    expect(tickets(1)).not.toEqual(tickets(2));
  });

  test.each([
    ['blocks', 24, { threads: 32 }],
    ['threads', 3, { threads: 512 }],
    ['shared memory', 2, { threads: 32, sharedBytes: 50_176 }],
    ['shared memory, by one byte', 1, { threads: 32, sharedBytes: 50_177 }],
  ])('a wait for a block that cannot be resident is a deadlock: %s', (_, perSm, shape) => {
    const meet = (grid: number): Outcome =>
      run('grid_barrier', 0, { ...shape, grid, settings: { SMS: 2, DEADLOCK_SECONDS: 0.05 } });
    expect(wordsOf(meet(2 * perSm))[0]).toBe(2 * perSm);
    expect(meet(2 * perSm + 1).error).toMatch(/deadlock: .* and 1 more cannot start, in kernel grid_barrier/);
  });

  test('lanes that spin on each other with no sleep all finish', () => {
    expect([...wordsOf(run('lane_awaits_lane', 0))]).toEqual(Array(64).fill(1));
  });

  test.each([
    [{ threads: 1025 }, /a block of \(1025,1,1\)/],
    [{ grid: '1,65536,1' }, /a grid of \(1,65536,1\)/],
    [{ grid: 0 }, /a grid of \(0,1,1\)/],
    [{ sharedBytes: 101_377 }, /at most 101376 bytes/],
    [{ sharedBytes: 101_376 }, /101376 bytes of dynamic shared memory beside 256 static/],
  ])('a launch over the limits is refused: %o', (shape, message) => {
    expect(run('shared_overrun', 0, shape).error).toMatch(message);
  });
});
