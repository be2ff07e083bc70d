// Runs a few lines of PTX on one warp, so that a test can name an instruction exactly.
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { runKernel, wordsOf } from '../support/emulator/clients.js';

const REGISTERS = 16;

export const LANES = Array.from({ length: 32 }, (_, lane) => lane);

/**
 * %r0 to %r15 start with `inputs(lane)`, then zeros, and each lane's are returned. The code may also use %lane, %p0 to
 * %p3, 16-bit %h0 to %h3, 64-bit %d0 to %d3, and `tile`, 512 bytes of shared memory.
 */
export function runPtx(code: string, inputs: (lane: number) => ArrayLike<number>): number[][] {
  const each = (line: (i: number) => string): string => Array.from({ length: REGISTERS }, (_, i) => line(i)).join('\n');
  const ptx = `.version 8.7
.target sm_90
.address_size 64
.visible .entry lines(.param .u64 words) {
.reg .b32 %r<${REGISTERS}>, %lane; .reg .b16 %h<4>; .reg .b64 %d<4>, %own; .reg .pred %p<4>;
.shared .align 16 .b8 tile[512];
ld.param.u64 %own, [words];
mov.u32 %lane, %laneid;
mad.wide.u32 %own, %lane, ${4 * REGISTERS}, %own;
${each((i) => `ld.global.b32 %r${i}, [%own+${4 * i}];`)}
${code}
${each((i) => `st.global.b32 [%own+${4 * i}], %r${i};`)}
ret;
}`;
  const memory = new Uint32Array(LANES.length * REGISTERS);
  for (const lane of LANES) memory.set(inputs(lane), lane * REGISTERS);
  const folder = mkdtempSync(join(tmpdir(), 'octavo-ptx-'));
  try {
    const image = join(folder, 'lines.ptx');
    writeFileSync(image, ptx);
    const words = wordsOf(runKernel({ image, kernel: 'lines', threads: LANES.length, memory, parameters: ['@0'] }));
    return LANES.map((lane) => [...words.subarray(lane * REGISTERS, (lane + 1) * REGISTERS)]);
  } finally {
    rmSync(folder, { recursive: true });
  }
}

export const floatBits = (value: number): number => new Uint32Array(Float32Array.of(value).buffer)[0] as number;

/** The bits of a value that a narrow float holds exactly, as a normal number or zero. */
export function narrowBits(value: number, exponentBits: number, mantissaBits: number): number {
  if (value === 0) return 0;
  const bits = floatBits(value);
  const exponent = ((bits >>> 23) & 0xff) - 127 + (2 ** (exponentBits - 1) - 1);
  return ((((bits >>> 31) << exponentBits) | exponent) << mantissaBits) | ((bits & 0x7fffff) >>> (23 - mantissaBits));
}
