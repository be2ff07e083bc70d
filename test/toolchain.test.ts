import { spawnSync } from 'node:child_process';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { packagePath } from '../src/package-root.js';
import { temporaryFolder } from './support/temporary.js';

/** Runs Node with nothing on the PATH but these stand-in programs, each a line of shell. */
function nodeWith(programs: Record<string, string>, args: string[], env: Record<string, string> = {}) {
  const PATH = temporaryFolder();
  for (const [name, script] of Object.entries(programs))
    writeFileSync(join(PATH, name), `#!/bin/sh\n${script}\n`, { mode: 0o755 });
  return spawnSync(process.execPath, args, { cwd: packagePath(''), env: { PATH, ...env }, encoding: 'utf8' });
}

test.each([
  [{ cmake: '', make: '' }, /^octavo: no C\+\+ compiler was found: install g\+\+.*\n$/],
  [{ 'g++': '', make: '' }, /^octavo: CMake was not found: install CMake.*\n$/],
])('with only %j, the build names what to install in one line', (programs, message) => {
  const { status, stderr } = nodeWith(programs, ['scripts/build.mjs']);
  expect([status, stderr]).toEqual([1, expect.stringMatching(message)]);
});

const CHOOSE = [
  '--input-type=module',
  '-e',
  "console.log((await import('./scripts/toolchain.mjs')).chooseCuda().summary)",
];

test.each([
  [{}, {}, 'sm_120'],
  [{ 'nvidia-smi': "printf '9.0\\n9.0\\n7.5\\n8.9\\n'" }, {}, 'sm_90, sm_89'],
  [{ 'nvidia-smi': 'exit 9' }, { OCTAVO_CUDA_ARCHS: 'all' }, 'sm_80, sm_90, sm_100, sm_120'],
])('kernels are built for the GPUs that are present, or as told: %j %j', (programs, env, targets) => {
  expect(nodeWith({ nvcc: '', ...programs }, CHOOSE, env).stdout).toBe(`the CPU and CUDA (${targets})\n`);
});
