// Runs GEMMs from CUTLASS, CuTe and Triton on the virtual GPU, under every check, and compares them with plain
// arithmetic. An emulator and a kernel by one author can share a mistake; these cannot. It also holds our
// declarations of NCCL against its header.
import { execFileSync } from 'node:child_process';
import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { packagePath } from '../../../src/package-root.js';
import { EMULATOR_FOLDER, runKernel, wordsOf } from '../../support/emulator/clients.js';
import { addon } from '../../support/kernels.js';
import { Random } from '../../support/random.js';

const FOLDER = join(EMULATOR_FOLDER, 'outside');
const python = join(FOLDER, 'venv/bin/python');
const [M, N, TILE] = [128, 192, 64];
const beside = (name: string): string => fileURLToPath(new URL(name, import.meta.url));

interface Gemm {
  readonly name: string;
  readonly image: string;
  readonly kernel: string;
  readonly sharedBytes: number;
  readonly transposed: boolean;
  /** Not a whole number of tiles, where the kernel allows that, so that cp.async fills with zeros. */
  readonly k: number;
}

function shell(command: string, ...args: string[]): string {
  const env = { ...process.env, TRITON_CACHE_DIR: join(FOLDER, 'cache'), TRITON_DEFAULT_FP_FUSION: '1' };
  return execFileSync(command, args, { env, encoding: 'utf8', stdio: ['ignore', 'pipe', 'inherit'] }).trim();
}

/** Gives the folder that holds them. */
function installPackages(): string {
  if (!existsSync(python)) shell('python3', '-m', 'venv', join(FOLDER, 'venv'));
  // Their dependencies, PyTorch among them, are not needed to compile.
  shell(python, '-m', 'pip', 'install', '--quiet', '--no-deps', '-r', beside('requirements.txt'));
  return shell(python, '-c', 'import sysconfig; print(sysconfig.get_path("purelib"))');
}

function compileGemms(packages: string): Gemm[] {
  const headers = join(packages, 'cutlass_library/source/include');
  const image = join(FOLDER, 'cutlass.ptx');
  const flags = ['-ptx', '-arch=compute_80', '-std=c++17', '-O3', '-lineinfo', '-DNDEBUG', '--expt-relaxed-constexpr'];
  shell('nvcc', ...flags, '-w', `-I${headers}`, beside('cutlass_gemms.cu'), '-o', image);
  const shared = JSON.parse(shell(python, beside('triton_gemms.py'), FOLDER)) as { plain: number; transposed: number };
  return (['plain', 'transposed'] as const).flatMap((form) => {
    const transposed = form === 'transposed';
    const triton = { image: join(FOLDER, `triton_${form}.ptx`), kernel: 'gemm', sharedBytes: shared[form] };
    return [
      { name: `CUTLASS, ${form}`, image, kernel: `cutlass_${form}`, sharedBytes: 49_152, transposed, k: 336 },
      { name: `CuTe, ${form}`, image, kernel: `cute_${form}`, sharedBytes: 16_384, transposed, k: 320 },
      { name: `Triton, ${form}`, ...triton, transposed, k: 336 },
    ];
  });
}

function requireInstructions({ name, image, kernel, transposed }: Gemm): void {
  const body = readFileSync(image, 'utf8')
    .split('.entry ')
    .find((part) => part.startsWith(`${kernel}(`));
  for (const wanted of [/mma\.sync/, /cp\.async\.c[ag]/, transposed ? /ldmatrix\S*\.trans/ : /ldmatrix(?!\S*\.trans)/])
    if (!wanted.test(body ?? '')) throw new Error(`${name} was compiled without ${wanted.source}`);
}

/** Inputs are eighths, so every sum is exact in float32 whatever its order. */
function countWrong({ image, kernel, sharedBytes, transposed, k }: Gemm): number {
  const values = new Random(k).floats((M + N) * k).map((value) => Math.round(value * 32) / 8);
  const halves = addon.toHalves(values);
  const memory = new Uint8Array(halves.length + 4 * M * N).fill(0xff);
  memory.set(halves);
  // Triton appends two pointers to scratch memory, which these kernels do not use.
  const parameters = ['@0', `@${2 * M * k}`, `@${halves.length}`, M, N, k, 0, 0];
  const grid = `${M / TILE},${N / TILE},1`;
  const words = wordsOf(runKernel({ image, kernel, grid, threads: 128, sharedBytes, memory, parameters }));
  const at = (first: number, count: number, line: number, i: number): number =>
    values[first + (transposed ? i * count + line : line * k + i)] as number;
  return new Float32Array(words.buffer, halves.length).filter((actual, index) => {
    let sum = 0;
    for (let i = 0; i < k; i++) sum += at(0, M, Math.floor(index / N), i) * at(M * k, N, index % N, i);
    return actual !== sum;
  }).length;
}

const packages = installPackages();
const includes = [join(packages, 'nvidia/nccl/include'), packagePath('.')].map((folder) => `-I${folder}`);
shell('nvcc', '-std=c++20', '-c', ...includes, beside('nccl_abi.cc'), '-o', join(FOLDER, 'nccl_abi.o'));
console.log('NCCL: our declarations agree with nccl.h');

for (const gemm of compileGemms(packages)) {
  try {
    requireInstructions(gemm);
    const wrong = countWrong(gemm);
    if (wrong > 0) throw new Error(`${wrong} of ${M * N} values are wrong`);
    console.log(`${gemm.name}: all ${M * N} values are exact`);
  } catch (error) {
    console.log(`${gemm.name}: ${error}`);
    process.exitCode = 1;
  }
}
