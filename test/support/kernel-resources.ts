// Registers and spills, as ptxas reports them for the PTX that the build made.
import { spawnSync } from 'node:child_process';
import { existsSync, readdirSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { packagePath } from '../../src/package-root.js';

export interface Resources {
  readonly registers: number;
  readonly spillBytes: number;
}

/** Assembling takes a while, so the report is kept beside its PTX. */
function reportFor(ptx: string, architecture: number): string {
  const kept = `${ptx}.sm_${architecture}.txt`;
  if (existsSync(kept) && statSync(kept).mtimeMs > statSync(ptx).mtimeMs) return readFileSync(kept, 'utf8');
  const args = ['-cubin', `-arch=sm_${architecture}`, '-Xptxas', '-v', '-o', `${kept}.cubin`, ptx];
  const { status, stderr, error } = spawnSync('nvcc', args, { encoding: 'utf8' });
  if (status !== 0) throw new Error(`nvcc could not assemble ${ptx}: ${error?.message ?? stderr}`);
  writeFileSync(kept, stderr);
  return stderr;
}

export function readResources(architecture: number): Map<string, Resources> {
  const folder = packagePath('.build/kernels');
  const found = new Map<string, Resources>();
  // Each source has two images, and a GPU loads the newer if it can.
  const isLoaded = (file: string): boolean => file.endsWith('.ptx') && file.endsWith('_90.ptx') === architecture >= 90;
  for (const name of readdirSync(folder).filter(isLoaded)) {
    const report = reportFor(join(folder, name), architecture);
    const entries = /Compiling entry function '(\w+)'.*?(\d+) bytes spill stores.*?Used (\d+) registers/gs;
    for (const [, kernel = '', spills, registers] of report.matchAll(entries))
      found.set(kernel, { registers: Number(registers), spillBytes: Number(spills) });
  }
  return found;
}

/** The share of an SM120's 48 warps that a kernel fills. Each quarter of an SM allocates registers 256 at a time. */
export function occupancy({ registers }: Resources, threads: number, blocksOtherwise: number): number {
  const warps = Math.ceil(threads / 32);
  const warpsByRegisters = 4 * Math.floor(16_384 / (Math.ceil(registers / 8) * 256));
  return (Math.min(blocksOtherwise, Math.floor(warpsByRegisters / warps)) * warps) / 48;
}
