import { expect, test } from 'vitest';
import { addon, NO_CUDA } from './support/kernels.js';

test.skipIf(NO_CUDA && !process.env.CI)('the CUDA tests have kernels and a GPU to run on', () => {
  expect(addon.hasCuda, 'CI must not skip the CUDA tests: install nvcc').toBe(true);
  expect(addon.listGpus()).not.toHaveLength(0);
});
