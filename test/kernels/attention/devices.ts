import type { Device } from '../../../src/addon/types.js';
import { addon, NO_CUDA, openCpu, openCuda } from '../../support/kernels.js';

export interface Backend {
  readonly name: string;
  readonly open: () => Device;
  /** Whether its operands are float16. */
  readonly narrows: boolean;
}

/** Attention has no code of its own for VNNI. With three threads, few rows take the split-KV path. */
export const CPUS: Backend[] = addon.cpuIsas
  .filter((isa) => isa !== 'avx512vnni')
  .map((isa) => ({ name: isa, open: () => openCpu({ isa, threads: 3 }), narrows: false }));

export const BACKENDS: Backend[] = NO_CUDA ? CPUS : [...CPUS, { name: 'cuda', open: openCuda, narrows: true }];
