// What an operation cannot do without reading, worked out from its shapes and from the experts that its rows chose.
import type { GatedUnits, NamedOperation } from '../../src/addon/ops.js';
import type { DeviceBuffer, Extent, Matrix } from '../../src/addon/types.js';
import { bytesOf, TENSOR_TYPES, type TensorType } from '../../src/gguf/tensor-types.js';
import { sumOf } from '../../test/emulator/counters.js';
import { readInts } from '../../test/support/kernels.js';
import { CONTEXT, type RankShare } from './rank-share.js';

export interface UsedMatrix {
  /** What it takes on a GPU: the file's bytes and one more for each row, in strips of 16 rows. */
  readonly allocationSize: number;
  /** Of the groups that are used, as the file holds them. */
  readonly bytes: number;
  readonly weights: number;
  readonly type: string;
}

function used(matrix: Matrix, groups: number = matrix.groups): UsedMatrix {
  const type = TENSOR_TYPES.find(({ id }) => id === matrix.type) as TensorType;
  const weights = groups * matrix.rows * matrix.cols;
  const allocationSize = matrix.groups * Math.ceil(matrix.rows / 16) * 16 * (bytesOf(type, matrix.cols) + 1);
  return { allocationSize, bytes: bytesOf(type, weights), weights, type: type.name };
}

/** The operation has run. */
export function matricesOf({ device }: RankShare, operation: NamedOperation, { rows }: Extent): UsedMatrix[] {
  const ofUnits = ({ gate, up, down }: GatedUnits, units: number): UsedMatrix[] =>
    [gate, up, down].map((matrix) => used(matrix, units));
  if (operation.kind === 'project') return operation.parts.map(({ weight }) => used(weight));
  if (operation.kind === 'project_heads') return [used(operation.weight)];
  if (operation.kind === 'route') {
    const weights = operation.weight.rows * operation.weight.width;
    return [{ allocationSize: 4 * weights, bytes: 4 * weights, weights, type: 'F32' }];
  }
  if (operation.kind !== 'feed_forward') return [];
  const { dense, routed } = operation;
  if (!routed) return dense ? ofUnits(dense, 1) : [];
  const chosen = [...new Set(readInts(device, routed.experts, rows))];
  const units = sumOf(chosen, (expert) => (routed.firstUnit[expert + 1] ?? 0) - (routed.firstUnit[expert] ?? 0));
  return [...(dense ? ofUnits(dense, 1) : []), ...ofUnits(routed, units)];
}

/** The weights, the cached keys and the inputs, each once. Small tables are left out. */
export function leastBytesOf(share: RankShare, operation: NamedOperation, extent: Extent): number {
  const { rows, outputs } = extent;
  const of = (buffer: DeviceBuffer | undefined, count: number = rows): number =>
    buffer ? count * buffer.width * (buffer.format === 'f16' || buffer.format === 'operand' ? 2 : 4) : 0;
  const weights = sumOf(matricesOf(share, operation, extent), ({ bytes }) => bytes);
  switch (operation.kind) {
    case 'project':
      return weights + of(operation.input, operation.over === 'rows' ? rows : outputs);
    case 'project_heads':
    case 'feed_forward':
    case 'route':
      return weights + of(operation.input);
    case 'attend': {
      const keys = operation.selection
        ? new Set(readInts(share.device, operation.selection, rows)).size
        : outputs * CONTEXT;
      return (
        of(operation.cache, keys) + of(operation.latentQueries) + of(operation.rotaryQueries) + of(operation.selection)
      );
    }
    case 'select_keys':
      return of(operation.cache, outputs * CONTEXT) + of(operation.queries);
    case 'store_keys':
      return of(operation.input) + of(operation.query?.input) + of(operation.index?.input);
    case 'reduce_norm':
      return of(operation.partial) + (operation.accumulate ? of(operation.residual) : 0) + of(operation.weight, 1);
    case 'pick_outputs':
      return of(operation.input, outputs);
    case 'sample':
      return of(operation.logits, outputs);
    default:
      return 0;
  }
}
