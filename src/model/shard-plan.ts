// Which bytes of the file a rank holds. Pure data, made from the headers alone. No block is split.
import type { FileSource, FileSpan, MatrixShape } from '../addon/types.js';
import { UserError } from '../errors.js';
import type { TensorInfo } from '../gguf/header.js';
import { bytesOf, tensorTypeNamed } from '../gguf/tensor-types.js';
import { partition, type Range, type TpRank } from './partition.js';
import { GRAIN } from './sizes.js';
import type { Axis, WeightForm, WeightSpec } from './specs.js';
import { type TensorTable, tensorOf } from './tensor-table.js';

export interface WeightShare {
  readonly tensor: TensorInfo;
  readonly form: WeightForm;
  /** As it is held. */
  readonly shape: MatrixShape;
  readonly bytes: number;
  readonly source: FileSource;
  /** For experts: expert e is the groups from firstUnit[e] up to firstUnit[e + 1]. */
  readonly firstUnit?: readonly number[] | undefined;
}

export interface ShardPlan {
  /** The rank's part of each axis but the experts', by name. */
  readonly ranges: ReadonlyMap<string, Range>;
  /** By name. A weight of which the rank has no share is absent. */
  readonly weights: ReadonlyMap<string, WeightShare>;
  /** Rank i holds the tokens from firstToken[i] up to firstToken[i + 1]. */
  readonly firstToken: readonly number[];
}

/** Equal slices of an axis: one, or any number of each expert's. */
interface Slices {
  readonly count: number;
  readonly starts: readonly (readonly [expert: number, first: number])[];
  readonly firstUnit?: readonly number[];
}

/** Equal windows on a tensor seen as one matrix. */
interface Windows {
  readonly rows: number;
  readonly cols: number;
  readonly corners: readonly (readonly [row: number, col: number])[];
}

const NOTHING: Range = { first: 0, count: 0 };
const HELD_TYPES = { floats: tensorTypeNamed('F32'), transposed: tensorTypeNamed('F16'), packed: undefined };

const indices = ({ first, count }: Range): number[] => Array.from({ length: count }, (_, i) => first + i);

export const rangeOf = ({ ranges }: Pick<ShardPlan, 'ranges'>, { name }: Pick<Axis, 'name'>): Range =>
  ranges.get(name) ?? NOTHING;

/** Each axis, with the fewest indices that fill whole blocks of every weight whose columns it splits. */
function axesOf({ file, weights }: TensorTable): Map<string, Axis & { grain: number }> {
  const axes = new Map<string, Axis & { grain: number }>();
  for (const { split, shape, tensor } of weights) {
    if (!split) continue;
    const axis = axes.get(split.axis.name) ?? { ...split.axis, grain: 1 };
    if (axis.size !== split.axis.size) throw new Error(`the axis ${axis.name} has another size in ${tensor}`);
    axes.set(axis.name, axis);
    const block = Math.max(GRAIN, tensorOf(file, tensor).type.blockSize);
    while (split.by === 'inputs' && ((axis.grain * (shape.at(-1) as number)) / axis.size) % block !== 0) axis.grain++;
  }
  return axes;
}

/** One slice of every expert for each rank where that comes out even, and otherwise narrow slices, round-robin. */
function expertSlices({ size, round = 0 }: Axis, experts: number, grain: number, tp: TpRank): Slices {
  let count = size % (grain * tp.ranks) === 0 ? size / tp.ranks : 256;
  while (size % count !== 0) count /= 2;
  const starts: [number, number][] = [];
  const firstUnit = [0];
  for (let expert = 0; expert < experts; expert++) {
    for (const slice of indices(partition(size / count, tp, round + expert))) starts.push([expert, slice * count]);
    firstUnit.push(starts.length);
  }
  return { count, starts, firstUnit };
}

export function partitionAxes(table: TensorTable, tp: TpRank): ShardPlan['ranges'] {
  const axes = axesOf(table);
  const partOf = ({ name, size, round, groupsOf }: Axis): Range => {
    if (groupsOf) {
      const [{ first, count }, groupSize] = [partOf(groupsOf), groupsOf.size / size];
      const firstGroup = Math.floor(first / groupSize);
      return count > 0 ? { first: firstGroup, count: Math.ceil((first + count) / groupSize) - firstGroup } : NOTHING;
    }
    const grain = axes.get(name)?.grain ?? 1;
    const { first, count } = partition(size / grain, tp, round);
    return { first: first * grain, count: count * grain };
  };
  return new Map([...axes.values()].filter(({ experts }) => !experts).map((axis) => [axis.name, partOf(axis)]));
}

function windowsOf({ shape, slice, split }: WeightSpec, slices: Slices | undefined): Windows {
  const cols = shape.at(-1) ?? 1;
  const height = shape.slice(0, -1).reduce((product, size) => product * size, 1);
  if (!split || !slices) {
    if (shape.length === 1) return { rows: 1, cols: slice?.count ?? cols, corners: [[0, slice?.first ?? 0]] };
    return { rows: slice?.count ?? height, cols, corners: [[slice?.first ?? 0, 0]] };
  }
  const { by, axis } = split;
  const { count, starts } = slices;
  const perHead = by === 'heads' || by === 'batch';
  const period = height / (perHead ? axis.size : (axis.experts?.count ?? 1));
  const { first: top, count: rows } = slice ?? { first: 0, count: period };
  if (perHead) {
    const heads = starts.flatMap(([, first]) => indices({ first, count }));
    return { rows, cols, corners: heads.map((head) => [head * period + top, 0]) };
  }
  const each = (by === 'outputs' ? rows : cols) / axis.size;
  return by === 'outputs'
    ? { rows: count * each, cols, corners: starts.map(([expert, first]) => [expert * period + top + first * each, 0]) }
    : { rows, cols: count * each, corners: starts.map(([expert, first]) => [expert * period + top, first * each]) };
}

function shareOf({ form, split }: WeightSpec, tensor: TensorInfo, { rows, cols, corners }: Windows): WeightShare {
  const [stride, run] = [bytesOf(tensor.type, tensor.shape.at(-1) ?? 1), bytesOf(tensor.type, cols)];
  const offsetOf = (row: number, col: number): number => tensor.offset + row * stride + bytesOf(tensor.type, col);
  const spans = corners.map((corner): FileSpan => ({ offset: offsetOf(...corner), run, stride, count: rows }));
  const type = HELD_TYPES[form] ?? tensor.type;
  const [groups, height] = split?.by === 'heads' ? [1, corners.length * rows] : [corners.length, rows];
  const sizes = form === 'transposed' ? { rows: cols, cols: height } : { rows: height, cols };
  const bytes = bytesOf(type, groups * height * cols);
  const shape = { type: type.id, groups, ...sizes, ...(tensor.scale && { scaled: true }) };
  return { tensor, form, shape, bytes, source: { path: tensor.path, spans } };
}

export function planShard(model: TensorTable & { config: { vocabularySize: number } }, tp: TpRank): ShardPlan {
  const { vocabularySize } = model.config;
  if (tp.ranks > vocabularySize) throw new UserError(`${vocabularySize} tokens cannot be shared by ${tp.ranks} ranks`);
  const ranges = partitionAxes(model, tp);
  const slices = new Map<string | undefined, Slices>();
  for (const [name, axis] of axesOf(model)) {
    const { first, count } = rangeOf({ ranges }, axis);
    const { experts, grain } = axis;
    slices.set(name, experts ? expertSlices(axis, experts.count, grain, tp) : { count, starts: [[0, first]] });
  }
  const weights = new Map<string, WeightShare>();
  for (const weight of model.weights) {
    const own = slices.get(weight.split?.axis.name);
    const share = shareOf(weight, tensorOf(model.file, weight.tensor), windowsOf(weight, own));
    if (share.bytes > 0) weights.set(weight.name, { ...share, firstUnit: own?.firstUnit });
  }
  const firstToken = Array.from({ length: tp.ranks }, (_, rank) => partition(vocabularySize, { ...tp, rank }).first);
  return { ranges, weights, firstToken: [...firstToken, vocabularySize] };
}
