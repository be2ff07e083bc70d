// The minimum that an operation must read, worked out from its shapes and from the experts that its rows chose.
import type { GatedUnits, NamedOperation } from '../../addon/ops.js';
import type { Device, DeviceBuffer, Extent, MatrixShape } from '../../addon/types.js';
import { readRows } from '../../checks/context.js';
import { bytesOf, TENSOR_TYPES, type TensorType, tensorTypeNamed } from '../../gguf/tensor-types.js';
import { bufferBytes } from '../../model/memory.js';
import { sumOf } from '../sum.js';

export interface UsedMatrix {
  readonly matrix: MatrixShape;
  readonly type: TensorType;
  /** How many of its groups are read, and their bytes as the file holds them. */
  readonly groups: number;
  readonly bytes: number;
}

const distinct = (device: Device, buffer: DeviceBuffer, rows: number): number[] => [
  ...new Set(readRows(device, buffer, 0, rows)),
];

function used(matrix: MatrixShape, groups: number = matrix.groups): UsedMatrix {
  const type = TENSOR_TYPES.find(({ id }) => id === matrix.type) as TensorType;
  return { matrix, type, groups, bytes: bytesOf(type, groups * matrix.rows * matrix.cols) };
}

/** The operation has run. */
export function matricesOf(device: Device, operation: NamedOperation, { rows }: Extent): UsedMatrix[] {
  const ofUnits = ({ gate, up, down }: GatedUnits, units: number): UsedMatrix[] =>
    [gate, up, down].map((matrix) => used(matrix, units));
  if (operation.kind === 'matmul') return operation.parts.map(({ weight }) => used(weight));
  if (operation.kind === 'batched_matmul') return [used(operation.weight)];
  if (operation.kind === 'route')
    return [
      used({ type: tensorTypeNamed('F32').id, groups: 1, rows: operation.weight.rows, cols: operation.weight.width }),
    ];
  if (operation.kind !== 'fused_moe') return [];
  const { dense, routed } = operation;
  if (!routed) return dense ? ofUnits(dense, 1) : [];
  const chosen = distinct(device, routed.experts, rows);
  const units = sumOf(chosen, (expert) => (routed.firstUnit[expert + 1] ?? 0) - (routed.firstUnit[expert] ?? 0));
  return [...(dense ? ofUnits(dense, 1) : []), ...ofUnits(routed, units)];
}

/** The weights and the cached keys, each once. Activations are left out, since they can stay in the device's cache. */
export function leastBytesOf(device: Device, operation: NamedOperation, extent: Extent): number {
  const cached = extent.outputs * extent.longest;
  if (operation.kind === 'indexer_top_k') return bufferBytes([{ ...operation.cache, rows: cached }]);
  if (operation.kind !== 'mla_attention') return sumOf(matricesOf(device, operation, extent), ({ bytes }) => bytes);
  const selected = operation.selection ? distinct(device, operation.selection, extent.rows).length : cached;
  return bufferBytes([{ ...operation.cache, rows: Math.min(selected, cached) }]);
}
