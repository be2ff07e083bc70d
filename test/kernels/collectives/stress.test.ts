import { test } from 'vitest';
import { FULL, NO_CUDA } from '../../support/kernels.js';
import { CPU, type DeviceChoice, GPUS } from './devices.js';
import { expectExactUnderStress } from './expect-stress.js';
import { CALLS_A_STEP } from './stress.js';

const STEPS = FULL ? 256 : 24;

test.each([2, 3, 8])(`%i skewed ranks stay exact over ${STEPS * CALLS_A_STEP} calls of mixed sizes`, async (ranks) => {
  const routes: DeviceChoice[] = [
    { ...GPUS, allReduce: 'push' },
    { ...GPUS, allReduce: 'two-shot' },
  ];
  if (ranks === 3) routes.push({ ...GPUS, allReduce: 'host' }, { ...GPUS, gpus: 2 });
  if (ranks === 3)
    routes.push({ ...GPUS, allReduce: 'push', pull: true }, { ...GPUS, allReduce: 'two-shot', pull: true });
  if (ranks === 8) routes.push({ ...GPUS, allReduce: 'two-level' }, { ...GPUS, allReduce: 'two-level', pull: true });
  await expectExactUnderStress(ranks, NO_CUDA ? [CPU] : [CPU, ...routes], STEPS);
});
