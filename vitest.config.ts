import { fileURLToPath } from 'node:url';
import { defineConfig } from 'vitest/config';

// Every test process inherits this, so CUDA means the virtual GPU unless OCTAVO_TEST_GPU=real.
if (process.env.OCTAVO_TEST_GPU !== 'real') {
  const emulator = fileURLToPath(new URL('.build/emulator', import.meta.url));
  process.env.LD_LIBRARY_PATH = [emulator, process.env.LD_LIBRARY_PATH].filter(Boolean).join(':');
  process.env.OCTAVO_EMULATOR_CHECKS ??= 'all';
  // An installed NCCL cannot run on it.
  process.env.OCTAVO_NCCL = 'off';
}

export default defineConfig({
  test: {
    include: ['{test,bench}/**/*.test.ts'],
    // Many tests start eight ranks, so a short limit would only measure how busy the machine is.
    testTimeout: 900_000,
    hookTimeout: 900_000,
    maxWorkers: 2,
  },
});
