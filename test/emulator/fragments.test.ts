// The tensor-core instructions against tables evaluated from CuTe's layouts, which the emulator never reads.
import { readFileSync } from 'node:fs';
import { describe, expect, test } from 'vitest';
import { NO_CUDA } from '../support/kernels.js';
import { floatBits, LANES, narrowBits, runPtx } from './ptx-runner.js';

/** [lane][element] = [row, column] */
type Layout = [number, number][][];
type Matrix = (row: number, column: number) => number;

const tables = JSON.parse(readFileSync(new URL('fixtures/mma-layouts.json', import.meta.url), 'utf8')) as {
  aliases: Record<string, string>;
  mma: Record<string, { k: number; A: Layout; B: Layout; C: Layout }>;
  ldmatrix: Record<string, { registers: number; dst: Layout }>;
};

const FORMATS = {
  f32: { bits: 32, encode: floatBits },
  tf32: { bits: 32, encode: floatBits },
  s32: { bits: 32, encode: (value: number) => value },
  f16: { bits: 16, encode: (value: number) => narrowBits(value, 5, 10) },
  bf16: { bits: 16, encode: (value: number) => narrowBits(value, 8, 7) },
  e4m3: { bits: 8, encode: (value: number) => narrowBits(value, 4, 3) },
  s8: { bits: 8, encode: (value: number) => value & 0xff },
  u8: { bits: 8, encode: (value: number) => value },
};
type Format = keyof typeof FORMATS;

function fragment(layout: Layout, lane: number, matrix: Matrix, format: Format): number[] {
  const { bits, encode } = FORMATS[format];
  const words: number[] = [];
  for (const [i, [row, column]] of (layout[lane] ?? []).entries()) {
    const word = (i * bits) >> 5;
    words[word] = ((words[word] ?? 0) | (encode(matrix(row, column)) << ((i * bits) & 31))) >>> 0;
  }
  return words;
}

/** Whole numbers, small enough that every product and sum is exact. */
function scrambled(seed: number, format: Format): Matrix {
  const [least, count] = format === 'u8' ? [0, 256] : format === 's8' ? [-128, 256] : [-7, 15];
  return (row, column) => least + ((Math.imul((row * 37 + column + seed) ** 2, 0x9e3779b1) >>> 8) % count);
}

const list = (first: number, count: number): string =>
  `{${Array.from({ length: count }, (_, i) => `%r${first + i}`).join(', ')}}`;

// The tables have no tf32: this is the PTX manual's figure for m16n8k8.
function tf32Layouts(): { k: number; A: Layout; B: Layout; C: Layout } {
  return {
    k: 8,
    A: LANES.map((lane) => [0, 1, 2, 3].map((i) => [(lane >> 2) + 8 * (i & 1), (lane & 3) + 4 * (i >> 1)])),
    B: LANES.map((lane) => [0, 1].map((i) => [(lane & 3) + 4 * i, lane >> 2])),
    C: tables.mma['m16n8k8.f16']?.C ?? [],
  };
}

describe.skipIf(NO_CUDA)('fragments', () => {
  test.each<[string, Format, Format, Format]>([
    ['m16n8k16', 'f32', 'f16', 'f16'],
    ['m16n8k16', 'f16', 'f16', 'f16'],
    ['m16n8k16', 'f32', 'bf16', 'bf16'],
    ['m16n8k8', 'f32', 'f16', 'f16'],
    ['m16n8k8', 'f32', 'bf16', 'bf16'],
    ['m16n8k8', 'f32', 'tf32', 'tf32'],
    ['m16n8k32', 'f32', 'e4m3', 'e4m3'],
    ['m16n8k32', 's32', 's8', 's8'],
    ['m16n8k32', 's32', 'u8', 's8'],
    ['m16n8k16', 's32', 's8', 'u8'],
  ])('mma %s %s += %s x %s', (shape, sums, left, right) => {
    const name = `${shape}.${left}`;
    const { k, A, B, C } = tables.mma[tables.aliases[name] ?? name] ?? tf32Layouts();
    const [a, b, c] = [scrambled(1, left), scrambled(1000, right), scrambled(2000, sums)];
    const d: Matrix = (m, n) => LANES.slice(0, k).reduce((sum, i) => sum + a(m, i) * b(i, n), c(m, n));
    const parts = (lane: number): number[][] => [
      fragment(C, lane, c, sums),
      fragment(A, lane, a, left),
      fragment(B, lane, b, right),
    ];
    const [outputs = 0, lefts = 0, rights = 0] = parts(0).map((part) => part.length);
    const operands = [list(0, outputs), list(outputs, lefts), list(outputs + lefts, rights), list(0, outputs)];
    const code = `mma.sync.aligned.${shape}.row.col.${sums}.${left}.${right}.${sums} ${operands.join(', ')};`;
    const results = runPtx(code, (lane) => parts(lane).flat());
    expect(results.map((words) => words.slice(0, outputs))).toEqual(LANES.map((lane) => fragment(C, lane, d, sums)));
  });

  // Each lane points at a row that is not its own number, and every value is different.
  const value: Matrix = (row, column) => row * 8 + column + 1;
  const rowLayout: Layout = LANES.map((lane) => LANES.slice(0, 8).map((column) => [lane, column]));
  const pointAtRow = 'mul.lo.u32 %r8, %lane, 80; and.b32 %r8, %r8, 511; mov.u32 %r9, tile; add.u32 %r8, %r8, %r9;';

  test.each(Object.entries(tables.ldmatrix))('ldmatrix and stmatrix %s', (form, { registers, dst }) => {
    const code = `${pointAtRow} st.shared.v4.b32 [%r8], ${list(4, 4)}; bar.warp.sync -1;
      ldmatrix.sync.aligned.m8n8.${form}.shared.b16 ${list(0, registers)}, [%r8]; bar.warp.sync -1;
      st.shared.v4.b32 [%r8], {0, 0, 0, 0}; bar.warp.sync -1;
      stmatrix.sync.aligned.m8n8.${form}.shared.b16 [%r8], ${list(0, registers)}; bar.warp.sync -1;
      ld.shared.v4.b32 ${list(12, 4)}, [%r8];`;
    const results = runPtx(code, (lane) => [0, 0, 0, 0, ...fragment(rowLayout, lane, value, 'f16')]);
    for (const [lane, words] of results.entries()) {
      expect(words.slice(0, registers)).toEqual(fragment(dst, lane, value, 'f16'));
      expect(words.slice(12)).toEqual(lane < 8 * registers ? words.slice(4, 8) : [0, 0, 0, 0]);
    }
  });

  test('movmatrix turns the plain fragment into the transposed one', () => {
    const of = (form: string, lane: number): number[] => fragment(tables.ldmatrix[form]?.dst ?? [], lane, value, 'f16');
    const results = runPtx('movmatrix.sync.aligned.m8n8.trans.b16 %r0, %r0;', (lane) => of('x1', lane));
    expect(results.map((words) => words.slice(0, 1))).toEqual(LANES.map((lane) => of('x1.trans', lane)));
  });
});
