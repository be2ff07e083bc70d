// What kernel tests share. It does not import vitest, so that a rank's process can use it too.
import { loadAddon } from '../../src/addon/load.js';
import type { Operation } from '../../src/addon/ops.js';
import type {
  BufferFormat,
  CpuIsa,
  CpuOperands,
  Device,
  DeviceBuffer,
  DeviceOptions,
  Extent,
  Matrix,
  MatrixShape,
  ProcessGroup,
} from '../../src/addon/types.js';
import { randomBlocks } from '../../src/gguf/random-blocks.js';
import { tensorTypeNamed } from '../../src/gguf/tensor-types.js';

export const addon = loadAddon();

/** True in `npm run test:full`. */
export const FULL = Boolean(process.env.OCTAVO_TEST_FULL);

/** CUDA tests are skipped in a CPU-only build; in CI, test/cuda-present.test.ts then fails. */
export const NO_CUDA = !addon.hasCuda;

/** Only the virtual GPU counts work. */
export const NO_COUNTERS = NO_CUDA || process.env.OCTAVO_TEST_GPU === 'real';

export function openCpu(
  options: { isa?: CpuIsa; operands?: CpuOperands; threads?: number; tpGroup?: ProcessGroup } = {},
): Device {
  return addon.openDevice({ kind: 'cpu', threads: 1, operands: 'float32', ...options });
}

/** These are never closed, so that a process makes each GPU's context, and loads its kernels, only once. */
const contextHolders = new Map<number, Device>();

export function openCuda({ ordinal = 0, ...options }: Partial<DeviceOptions & { kind: 'cuda' }> = {}): Device {
  if (!contextHolders.has(ordinal))
    contextHolders.set(ordinal, addon.openDevice({ kind: 'cuda', ordinal, graphs: false }));
  return addon.openDevice({ kind: 'cuda', ordinal, graphs: true, ...options });
}

/** Closes the device after `use`. */
export function using<T>(device: Device, use: (device: Device) => T): T {
  try {
    return use(device);
  } finally {
    device.close();
  }
}

/** A buffer that holds `values`, in rows of `width`. */
export function filled(
  device: Device,
  format: BufferFormat,
  width: number,
  values: Float32Array | Int32Array,
): DeviceBuffer {
  const buffer = device.createBuffer({ format, rows: values.length / width, width });
  device.write(buffer, values);
  return buffer;
}

export function readFloats(device: Device, buffer: DeviceBuffer, rows = buffer.rows): Float32Array {
  const values = new Float32Array(rows * buffer.width);
  device.read(buffer, values);
  return values;
}

export function readInts(device: Device, buffer: DeviceBuffer, rows = buffer.rows): Int32Array {
  const values = new Int32Array(rows * buffer.width);
  device.read(buffer, values);
  return values;
}

export interface HostMatrix extends MatrixShape {
  /** In GGUF's layout: `addon.dequantize(type, blocks)` gives the values. */
  readonly blocks: Uint8Array;
  readonly scales?: Float32Array | undefined;
}

/** A seeded matrix of the named type, which keeps its input's size times `gain`. */
export function randomMatrix(
  typeName: string,
  { groups = 1, rows, cols, gain = 1 }: { groups?: number; rows: number; cols: number; gain?: number },
  seed: string,
): HostMatrix {
  const type = tensorTypeNamed(typeName);
  const blocks = randomBlocks({ type, values: groups * rows * cols, seed, spread: gain / Math.sqrt(cols) });
  return { type: type.id, groups, rows, cols, blocks };
}

export function loaded(device: Device, host: HostMatrix): Matrix {
  const matrix = device.createMatrix(host);
  device.load(matrix, host.blocks, host.scales);
  return matrix;
}

export function runOperations(device: Device, operations: readonly Operation[], extent: Partial<Extent>): void {
  const program = device.compile(operations.map((operation) => ({ ...operation, name: operation.kind })));
  device.run(program, { rows: 0, outputs: 0, longest: 0, ...extent });
}

/**
 * The largest error, as a share of the root mean square of its own row of `expected`, so that a small row cannot hide
 * behind a large one. Infinity if a value is not finite, or if a row that should be zeros is not.
 */
export function worstError(actual: ArrayLike<number>, expected: ArrayLike<number>, width = expected.length): number {
  if (actual.length !== expected.length || expected.length === 0) throw new Error('the lengths differ, or are zero');
  let worst = 0;
  for (let start = 0; start < expected.length; start += width) {
    let [squares, error] = [0, 0];
    for (let i = start; i < start + width; i++) {
      squares += (expected[i] as number) ** 2;
      error = Math.max(error, Math.abs((actual[i] as number) - (expected[i] as number)));
    }
    if (!Number.isFinite(error)) return Infinity;
    if (error > 0) worst = Math.max(worst, error / Math.sqrt(squares / width));
  }
  return worst;
}
