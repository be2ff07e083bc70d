// The real model's files, made on first use and kept in the build folder.
import { spawnSync } from 'node:child_process';
import { existsSync, mkdirSync, readFileSync, renameSync } from 'node:fs';
import { join } from 'node:path';
import { packagePath } from '../../src/package-root.js';

export const TYPES = ['Q8_0', 'Q4_K_M'] as const;
export type QuantType = (typeof TYPES)[number];

const FOLDER: string = packagePath('.build/real-model');

export const pathOf = (name: string): string => join(FOLDER, name);
export const readText = (name: string): string => readFileSync(pathOf(name), 'utf8');

/** Gives its standard output and standard error together. */
export function runProgram(program: string, args: readonly string[]): string {
  const { error, status, stdout, stderr } = spawnSync(program, args, { encoding: 'utf8', maxBuffer: 1 << 26 });
  if (error)
    throw new Error(`cannot run ${program} (${error.message}): docs/dev/testing.md lists what this test needs`);
  if (status !== 0) throw new Error(`${program} failed:\n${stderr.slice(-2000)}`);
  return stdout + stderr;
}

function runRecipe(command: string, ...args: string[]): void {
  runProgram(process.env.PYTHON ?? 'python3', ['-B', packagePath('recipes/real_model.py'), command, FOLDER, ...args]);
}

export function makeModels(): void {
  mkdirSync(FOLDER, { recursive: true });
  // The conversion writes this last.
  if (!existsSync(pathOf('mixed.json'))) runRecipe('convert');
  for (const type of TYPES.filter((each) => !existsSync(pathOf(`${each}.gguf`)))) {
    runProgram('llama-quantize', [pathOf('F16.gguf'), pathOf('unfinished.gguf'), type]);
    renameSync(pathOf('unfinished.gguf'), pathOf(`${type}.gguf`));
  }
}

export function makeFiles(): void {
  makeModels();
  const lacking = TYPES.filter((type) => !existsSync(pathOf(`${type}.json`)));
  if (lacking.length > 0) runRecipe('reference', ...lacking);
}
