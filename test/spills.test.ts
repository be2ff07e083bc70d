import { readdirSync, readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { packagePath } from '../src/package-root.js';
import { readResources } from './support/kernel-resources.js';
import { FULL, NO_CUDA } from './support/kernels.js';

function kernelNames(): string[] {
  const files = readdirSync(packagePath('.build/kernels')).filter((file) => file.endsWith('.ptx'));
  const ptx = files.map((file) => readFileSync(packagePath(`.build/kernels/${file}`), 'utf8')).join('');
  return [...new Set(Array.from(ptx.matchAll(/\.entry (\w+)/g), ([, name]) => name as string))];
}

// In CI, the build itself fails on a spill for the architecture that it targets.
test.skipIf(NO_CUDA || !FULL).each([120, 90])('every kernel assembles for sm_%i with no spills', (architecture) => {
  const resources = readResources(architecture);
  expect(resources.size).toBeGreaterThan(0);
  expect([...resources.keys()].sort()).toEqual(kernelNames().sort());
  expect([...resources].filter(([, { spillBytes }]) => spillBytes > 0)).toEqual([]);
});
