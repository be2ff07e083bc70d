// Processes take turns on a GPU, so the host orders their collectives. Threads of one process run side by side, with the
// kernels and graphs of production. So this races the protocol on a machine with one GPU.
import { test } from 'vitest';
import { FULL, NO_CUDA } from '../../support/kernels.js';
import { type DeviceChoice, GPUS } from './devices.js';
import { expectExactUnderStress } from './expect-stress.js';

// Streams that share a hardware queue would wait for each other, and so would a kernel that is loaded lazily.
process.env.CUDA_DEVICE_MAX_CONNECTIONS = '32';
process.env.CUDA_MODULE_LOADING = 'EAGER';

const ROUTES = (['push', 'two-shot', 'host'] as const).map(
  (allReduce): DeviceChoice => ({ ...GPUS, gpus: 1, allReduce }),
);
const TWO_LEVEL: DeviceChoice = { ...GPUS, gpus: 1, allReduce: 'two-level' };

const STEPS = process.env.OCTAVO_TEST_GPU === 'real' ? 512 : 24;

test.skipIf(NO_CUDA).each(FULL ? [2, 8, 3, 4] : [3])('%i ranks on streams of one context stay exact', async (ranks) => {
  const routes = ranks === 4 ? [...ROUTES, TWO_LEVEL, { ...TWO_LEVEL, pull: true }] : ROUTES;
  await expectExactUnderStress(
    ranks,
    routes,
    STEPS,
    { threads: true, timeoutMs: 120_000 },
    /(memory|receivers), [^,]*$/,
  );
});
