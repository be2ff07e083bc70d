// What an operation cannot do without reading, worked out from its shapes and from the experts that its rows chose.
import type { GatedUnits, NamedOperation } from '../../addon/ops.js';
import type { Device, DeviceBuffer, Extent, Matrix } from '../../addon/types.js';
import { bytesOf, TENSOR_TYPES, type TensorType } from '../../gguf/tensor-types.js';
import { bufferBytes } from '../../model/memory.js';
import { sumOf } from '../sum.js';

export interface UsedMatrix {
  /** What it takes on a GPU: the file's bytes and one more for each row, in strips of 16 rows. */
  readonly allocationSize: number;
  /** Of the groups that are used, as the file holds them. */
  readonly bytes: number;
  readonly weights: number;
  readonly type: string;
  readonly matrix: { readonly groups: number; readonly rows: number; readonly cols: number };
}

function distinct(device: Device, buffer: DeviceBuffer, rows: number): number[] {
  const values = new Int32Array(rows * buffer.width);
  device.read(buffer, values);
  return [...new Set(values)];
}

function used(matrix: Matrix, groups: number = matrix.groups): UsedMatrix {
  const type = TENSOR_TYPES.find(({ id }) => id === matrix.type) as TensorType;
  const weights = groups * matrix.rows * matrix.cols;
  const allocationSize = matrix.groups * Math.ceil(matrix.rows / 16) * 16 * (bytesOf(type, matrix.cols) + 1);
  return {
    allocationSize,
    bytes: bytesOf(type, weights),
    weights,
    type: type.name,
    matrix: { groups, rows: matrix.rows, cols: matrix.cols },
  };
}

/** The operation has run. */
export function matricesOf(device: Device, operation: NamedOperation, { rows }: Extent): UsedMatrix[] {
  const ofUnits = ({ gate, up, down }: GatedUnits, units: number): UsedMatrix[] =>
    [gate, up, down].map((matrix) => used(matrix, units));
  if (operation.kind === 'project') return operation.parts.map(({ weight }) => used(weight));
  if (operation.kind === 'project_heads') return [used(operation.weight)];
  if (operation.kind === 'route') {
    const { rows: experts, width } = operation.weight;
    const weights = experts * width;
    return [
      {
        allocationSize: 4 * weights,
        bytes: 4 * weights,
        weights,
        type: 'F32',
        matrix: { groups: 1, rows: experts, cols: width },
      },
    ];
  }
  if (operation.kind !== 'feed_forward') return [];
  const { dense, routed } = operation;
  if (!routed) return dense ? ofUnits(dense, 1) : [];
  const chosen = distinct(device, routed.experts, rows);
  const units = sumOf(chosen, (expert) => (routed.firstUnit[expert + 1] ?? 0) - (routed.firstUnit[expert] ?? 0));
  return [...(dense ? ofUnits(dense, 1) : []), ...ofUnits(routed, units)];
}

/** The weights and the cached keys, each once. Activations are left out, since they can stay in the device's cache. */
export function leastBytesOf(device: Device, operation: NamedOperation, extent: Extent): number {
  const cached = extent.outputs * extent.longest;
  if (operation.kind === 'select_keys') return bufferBytes([{ ...operation.cache, rows: cached }]);
  if (operation.kind !== 'attend') return sumOf(matricesOf(device, operation, extent), ({ bytes }) => bytes);
  const selected = operation.selection ? distinct(device, operation.selection, extent.rows).length : cached;
  return bufferBytes([{ ...operation.cache, rows: Math.min(selected, cached) }]);
}

/** The same work as plain float16 products, for a peer to time. */
export type PlainWork =
  | { readonly kind: 'matmul'; readonly groups: number; readonly m: number; readonly n: number; readonly k: number }
  | {
      readonly kind: 'attention';
      readonly sequences: number;
      /** Of all heads, which share the keys. */
      readonly queries: number;
      readonly keys: number;
      readonly keyWidth: number;
      readonly valueWidth: number;
    };

/** An expert's rows, and the keys that a row sees, are taken at their means. */
export function plainWorkOf(device: Device, operation: NamedOperation, extent: Extent): PlainWork[] {
  const { rows, outputs: sequences, longest } = extent;
  if (operation.kind === 'attend') {
    const keyWidth = operation.cache.width;
    const valueWidth = keyWidth - operation.rotation.width;
    const queries = ((rows / sequences) * operation.output.width) / valueWidth;
    const most = operation.selection?.width ?? longest;
    const seen = Array.from({ length: rows / sequences }, (_, back) => Math.min(most, longest - back));
    const keys = Math.round(sumOf(seen, Number) / seen.length);
    return [{ kind: 'attention', sequences, queries, keys, keyWidth, valueWidth }];
  }
  const routed = operation.kind === 'feed_forward' ? operation.routed : undefined;
  const inputRows = operation.kind === 'project' && operation.over === 'outputs' ? sequences : rows;
  const matrices = matricesOf(device, operation, extent);
  return matrices.map(({ matrix }, index) => {
    // The routed experts' three matrices come last.
    const m =
      routed && index >= matrices.length - 3 ? Math.round((rows * routed.experts.width) / matrix.groups) : inputRows;
    return { kind: 'matmul', groups: matrix.groups, m, n: matrix.rows, k: matrix.cols };
  });
}
