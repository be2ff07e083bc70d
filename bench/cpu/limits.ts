// The hardware's limits, each measured by a small program.
import { execFileSync } from 'node:child_process';
import { packagePath } from '../../src/package-root.js';

/** Builds a probe, and returns a function that runs it: for bytes read, or int8 multiply-adds, in a second. */
export function limitProbe(name: 'read-bandwidth' | 'int8-rate', threads: number): () => number {
  const program = packagePath(`.build/${name}`);
  const flags = ['-std=c++20', '-O2', '-march=native', '-pthread', `-I${packagePath('.')}`];
  execFileSync('c++', [...flags, packagePath(`bench/cpu/${name}.cc`), '-o', program], { stdio: 'inherit' });
  return () => Number(execFileSync(program, [String(threads)], { encoding: 'utf8' }));
}
