import { execFileSync } from 'node:child_process';
import { packagePath } from '../../src/package-root.js';

/** Builds the probe, and returns a function that measures how many bytes a second `threads` can read. */
export function bandwidthProbe(threads: number): () => number {
  const program = packagePath('.build/read-bandwidth');
  const source = packagePath('bench/cpu/read-bandwidth.cc');
  const flags = ['-std=c++20', '-O2', '-march=native', '-pthread', `-I${packagePath('.')}`];
  execFileSync('c++', [...flags, source, '-o', program], { stdio: 'inherit' });
  return () => Number(execFileSync(program, [String(threads)], { encoding: 'utf8' }));
}
