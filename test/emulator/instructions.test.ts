import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { EMULATOR_FOLDER, runClient } from '../support/emulator/clients.js';
import { NO_CUDA } from '../support/kernels.js';
import { floatBits as f, LANES, runPtx } from './ptx-runner.js';

describe.skipIf(NO_CUDA)('instructions', () => {
  test('C++ compiled by nvcc gives what it gives on the host', () => {
    const { output, error } = runClient('compare-programs', [join(EMULATOR_FOLDER, 'programs.fatbin')]);
    const lines = output.toString().trim().split('\n');
    expect(error).toBe('');
    expect(lines.length).toBeGreaterThan(20);
    expect(lines.filter((line) => !line.endsWith(': 10000 of 10000'))).toEqual([]);
  });

  // What plain C++ cannot ask for. The code reads %r1 to %r3 and sets %r0.
  test.each<[string, number[], number]>([
    ['lop3.b32 %r0, %r1, %r2, %r3, 0x1d;', [0xf0, 0xcc, 0xaa], 0xffffff1d],
    ['lop3.b32 %r0, %r1, %r2, %r3, 0xea;', [0xf0, 0xcc, 0xaa], 0xea],
    ['lop3.b32 %r0, %r1, %r2, %r3, 0xf8;', [0xf0, 0xcc, 0xaa], 0xf8],
    ['prmt.b32 %r0, %r1, %r2, 0x5072;', [0x33221100, 0x77665544], 0x55007722],
    ['prmt.b32 %r0, %r1, %r2, %r3;', [0x33221180, 0x77665544, 0x9861], 0x00ff6611],
    ['prmt.b32.b4e %r0, %r1, %r2, 1;', [0x33221100, 0x77665544], 0x66770011],
    ['shf.l.wrap.b32 %r0, %r1, %r2, 40;', [0xaabbccdd, 0x11223344], 0x223344aa],
    ['shf.r.clamp.b32 %r0, %r1, %r2, 40;', [0xaabbccdd, 0x11223344], 0x11223344],
    ['shr.s32 %r0, %r1, 77;', [-5], -1],
    ['shl.b32 %r0, %r1, 32;', [1], 0],
    ['bfe.s32 %r0, %r1, 4, 4;', [0xa5], -6],
    ['bfe.u32 %r0, %r1, 28, 8;', [0xa5000000], 0xa],
    ['bfi.b32 %r0, %r1, %r2, 8, 4;', [0x35, -1], 0xfffff5ff],
    ['popc.b32 %r0, %r1;', [0xf00f], 8],
    ['clz.b32 %r0, %r1;', [0], 32],
    ['bfind.s32 %r0, %r1;', [-9], 3],
    ['bfind.shiftamt.u32 %r0, %r1;', [0x100], 23],
    ['brev.b32 %r0, %r1;', [0x13], 0xc8000000],
    ['fns.b32 %r0, %r1, 2, 2;', [0xaaaaaaaa], 5],
    ['fns.b32 %r0, %r1, 2, -2;', [0xaaaaaaaa], -1],
    ['mul24.lo.s32 %r0, %r1, %r2;', [0x7fffffff, 3], -3],
    ['mul.hi.s32 %r0, %r1, %r2;', [-1 << 20, 1 << 20], -256],
    ['dp4a.u32.s32 %r0, %r1, %r2, %r3;', [0xff010203, 0xff020304, 100], 100 - 255 + 2 + 6 + 12],
    ['dp2a.hi.s32.s32 %r0, %r1, %r2, %r3;', [0xffff0002, 0x05030000, 1], 2],
    ['add.sat.s32 %r0, %r1, %r1;', [0x7ffffff0], 0x7fffffff],
    ['sub.cc.u32 %r1, %r1, %r2; subc.u32 %r0, %r3, 0;', [1, 2, 9], 8],
    ['mad.lo.cc.u32 %r0, %r1, %r1, %r2; madc.hi.u32 %r0, %r1, %r1, 0;', [-1, -1], -1],
    ['add.rp.f32 %r0, %r1, %r2;', [f(1), f(1e-30)], f(1) + 1],
    ['fma.rm.f32 %r0, %r1, %r1, %r2;', [f(1), f(-1e-30)], f(1) - 1],
    ['mul.ftz.f32 %r0, %r1, %r2;', [f(1e-40), f(1e10)], 0],
    ['add.sat.f32 %r0, %r1, %r1;', [f(0.75)], f(1)],
    ['max.f32 %r0, %r1, %r2;', [f(Number.NaN), f(-2)], f(-2)],
    ['min.f32 %r0, %r1, %r2;', [f(0), f(-0)], f(-0)],
    ['ex2.approx.ftz.f32 %r0, %r1;', [f(-Infinity)], 0],
    ['ex2.approx.f32 %r0, %r1;', [f(-140)], f(2 ** -140)],
    ['ex2.approx.f32 %r0, %r1;', [f(128)], f(Infinity)],
    ['cvt.rzi.s32.f32 %r0, %r1;', [f(1e20)], 0x7fffffff],
    ['cvt.rni.u32.f32 %r0, %r1;', [f(-3)], 0],
    ['cvt.rni.sat.s8.f32 %r0, %r1;', [f(-200)], -128],
    ['cvt.rz.f32.u32 %r0, %r1;', [-1], f(2 ** 32) - 1],
    ['cvt.sat.u8.s32 %r0, %r1;', [300], 255],
    ['cvt.pack.sat.s8.s32.b32 %r0, %r1, %r2, %r3;', [300, -2, 0x1234], 0x12347ffe],
    ['cvt.rn.f16x2.f32 %r0, %r1, %r2;', [f(1), f(65520)], 0x3c007c00],
    ['cvt.rn.satfinite.f16x2.f32 %r0, %r1, %r2;', [f(-Infinity), f(65520)], 0xfbff7bff],
    ['cvt.rna.tf32.f32 %r0, %r1;', [f(1) + 0x1000], f(1) + 0x2000],
    ['cvt.rn.satfinite.e4m3x2.f32 %h0, %r1, %r2; cvt.u32.u16 %r0, %h0;', [f(-1000), f(2 ** -9)], 0xfe01],
    ['cvt.u16.u32 %h0, %r1; cvt.rn.f16x2.e4m3x2 %r0, %h0;', [0xfe01], 0xdf001800],
    // 3 x 683 lies halfway between two f16 values, and the tiny addend is lost if the sum is first rounded to f32.
    ['fma.rn.f16x2 %r0, %r1, %r2, %r3;', [0x42004200, 0x61566156, 0x80010001], 0x68006801],
    ['set.lt.u32.f16x2 %r0, %r1, %r2;', [0x3c004000, 0x40003c00], 0xffff0000],
    ['setp.lt.xor.s32 %p0|%p1, %r1, %r2, 1; selp.u32 %r0, 7, 9, %p1;', [-1, 1], 7],
    ['testp.subnormal.f32 %p0, %r1; @%p0 mov.u32 %r0, 1; @!%p0 mov.u32 %r0, 2;', [5], 1],
    ['ld.global.s8 %d0, [%own+5]; mov.b64 {_, %r0}, %d0;', [0x8000], -1],
    ['ld.global.v4.u8 {%h0, %h1, %h2, %h3}, [%own+4]; mov.b32 %r0, {%h3, %h1};', [0x44332211], 0x00220044],
    ['atom.global.inc.u32 %r1, [%own+8], 5; ld.global.u32 %r0, [%own+8]; add.u32 %r0, %r0, %r1;', [0, 5], 5],
    ['red.global.min.s32 [%own+4], -4; atom.cas.b32 %r0, [%own+4], 0, 1;', [3], -4],
    ['t: .branchtargets a, b; brx.idx %r1, t; a: mov.u32 %r0, 4; b: add.u32 %r0, %r0, 1;', [1], 1],
  ])('%s %j', (code, inputs, expected) => {
    expect(runPtx(code, () => [0, ...inputs])[17]?.[0]).toBe(expected >>> 0);
  });

  test('ex2 is within the two units in the last place that the card promises', () => {
    const power = (lane: number): number => Math.fround((lane - 16) * 7.77);
    for (const [lane, [result = 0]] of runPtx('ex2.approx.f32 %r0, %r0;', (lane) => [f(power(lane))]).entries())
      expect(Math.abs(result - f(2 ** power(lane)))).toBeLessThanOrEqual(2);
  });

  const half = (lane: number): number => 0xffff << (lane & 16);
  test.each<[string, (lane: number) => number]>([
    ['shfl.sync.up.b32 %r0, %lane, 3, 0x1800, -1;', (lane) => (lane % 8 < 3 ? lane : lane - 3)],
    ['shfl.sync.down.b32 %r0|%p0, %lane, 5, 31, -1; @!%p0 mov.u32 %r0, 99;', (lane) => (lane < 27 ? lane + 5 : 99)],
    ['shfl.sync.bfly.b32 %r0, %lane, 6, 31, %r1;', (lane) => lane ^ 6],
    ['shfl.sync.idx.b32 %r0, %lane, 6, 0x1c1f, -1;', (lane) => (lane & ~3) + 2],
    ['setp.gt.u32 %p0, %lane, 11; vote.sync.ballot.b32 %r0, !%p0, %r1;', (lane) => 0xfff & half(lane)],
    ['setp.gt.u32 %p0, %lane, 11; vote.sync.all.pred %p0, %p0, %r1; selp.u32 %r0, 1, 0, %p0;', (lane) => lane >> 4],
    ['and.b32 %r0, %lane, 3; match.any.sync.b32 %r0, %r0, -1;', (lane) => 0x11111111 << (lane & 3)],
    ['redux.sync.add.u32 %r0, %lane, %r1;', (lane) => (lane < 16 ? 120 : 376)],
    ['setp.lt.u32 %p0, %lane, 5; bar.red.popc.u32 %r0, 0, %p0;', () => 5],
    ['setp.lt.u32 %p0, %lane, 16; @%p0 bra a; activemask.b32 %r0; bra b; a: activemask.b32 %r0; b:', half],
    // The inner loop's exit goes straight back to the outer loop's header, where the lanes must meet all the same.
    [
      `outer: activemask.b32 %r4; not.b32 %r4, %r4; or.b32 %r0, %r0, %r4;
       add.u32 %r2, %r2, 1; setp.eq.u32 %p1, %r2, 3; @%p1 bra end; mov.u32 %r3, 0;
       inner: add.u32 %r3, %r3, 1; setp.le.u32 %p0, %r3, %lane; @%p0 bra inner; bra outer; end:`,
      () => 0,
    ],
    // Lane 0 waits with a value that is dead on the other branch, where predicates come and go.
    [
      `{ .reg .b32 kept; .reg .pred p; mov.u32 %r0, 7; setp.eq.u32 %p0, %lane, 0; add.u32 kept, %lane, 7;
       @!%p0 bra others; bar.warp.sync -1; mov.u32 %r0, kept; bra end;
       others: setp.ne.and.u32 p, %lane, 0, !%p0; selp.u32 %r0, 7, 0, p; bar.warp.sync -1; end: }`,
      () => 7,
    ],
    // Lanes leave the loop one by one, by way of a block placed after the point where they meet again.
    [
      `loop: add.u32 %r0, %r0, 1; setp.gt.u32 %p0, %r0, %lane; @%p0 bra cold; bra loop;
       meet: activemask.b32 %r0; bra end; cold: add.u32 %r2, %r2, 1; bra meet; end:`,
      () => -1,
    ],
  ])('%s', (code, expected) => {
    const results = runPtx(code, (lane) => [0, half(lane)]);
    expect(results.map((words) => words[0])).toEqual(LANES.map((lane) => expected(lane) >>> 0));
  });

  test('cp.async fills with zeros past its source size', () => {
    const code = `mov.u32 %r8, tile; mad.lo.u32 %r8, %lane, 16, %r8; min.u32 %r9, %lane, 16;
      cp.async.cg.shared.global [%r8], [%own], 16, %r9; cp.async.wait_all; ld.shared.v4.b32 {%r0, %r1, %r2, %r3}, [%r8];`;
    for (const [lane, words] of runPtx(code, () => [-1, -1, -1, -1]).entries())
      expect(new Uint8Array(Uint32Array.from(words.slice(0, 4)).buffer)).toEqual(
        new Uint8Array(16).fill(0xff, 0, lane),
      );
  });
});
