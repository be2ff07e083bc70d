// Runs the programs in clients/, which drive the virtual GPU through libcuda.
import { spawnSync } from 'node:child_process';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';

export const EMULATOR_FOLDER = fileURLToPath(new URL('../../../.build/emulator', import.meta.url));
export const PLANTED = join(EMULATOR_FOLDER, 'planted.fatbin');

/** OCTAVO_EMULATOR_* variables, without that prefix. */
export type Settings = Readonly<Record<string, string | number>>;

export interface Outcome {
  readonly output: Buffer;
  /** What went to stderr; empty when all is well. */
  readonly error: string;
}

export function runClient(
  name: string,
  args: readonly (string | number)[],
  { settings = {}, input = new Uint8Array() }: { settings?: Settings; input?: Uint8Array } = {},
): Outcome {
  const chosen = Object.entries({ CHECKS: 'all', SMS: '', CARDS: '', ...settings });
  const env = {
    ...process.env,
    ...Object.fromEntries(chosen.map(([key, value]) => [`OCTAVO_EMULATOR_${key}`, `${value}`])),
  };
  const child = spawnSync(join(EMULATOR_FOLDER, name), args.map(String), { env, input, maxBuffer: 1 << 28 });
  if (child.error) throw child.error;
  const ending = child.status === 0 ? '' : `ended with ${child.signal ?? child.status}`;
  return { output: child.stdout, error: `${child.stderr}${ending}` };
}

export interface KernelRun {
  readonly image: string;
  readonly kernel: string;
  readonly grid?: number | string;
  readonly threads: number;
  readonly sharedBytes?: number;
  /** The device's memory at first. The outcome has it as the kernel left it. */
  readonly memory: ArrayBufferView;
  /** Integers, `@OFFSET` for a pointer into `memory`, or `+BYTES` for one to unwritten memory. */
  readonly parameters: readonly (string | number)[];
  readonly settings?: Settings;
}

export function runKernel(run: KernelRun): Outcome {
  const { image, kernel, grid = 1, threads, sharedBytes = 0, memory, parameters, settings = {} } = run;
  const input = new Uint8Array(memory.buffer, memory.byteOffset, memory.byteLength);
  return runClient('run-kernel', [image, kernel, grid, threads, sharedBytes, ...parameters], { settings, input });
}

/** Throws if the run failed. */
export function wordsOf({ output, error }: Outcome): Uint32Array<ArrayBuffer> {
  if (error) throw new Error(error);
  return new Uint32Array(Uint8Array.from(output).buffer);
}
