// Which bytes of the file a rank holds. Pure data, made from the headers alone. No cut goes through a block.
import type { FileSource, FileSpan, MatrixShape } from '../addon/types.js';
import { UserError } from '../errors.js';
import type { TensorInfo } from '../gguf/header.js';
import { bytesOf, type TensorType, tensorTypeNamed } from '../gguf/tensor-types.js';
import { deal, dealInRuns, type Range, type Seat } from './deal.js';
import { type Model, tensorOf } from './model.js';
import { GRAIN } from './sizes.js';
import type { GatedCut, WeightEntry } from './tensor-table.js';

export interface WeightShare {
  readonly tensor: TensorInfo;
  /** `packed` keeps the file's type. `transposed` turns each group, which only a float type allows. */
  readonly form: 'packed' | 'floats' | 'transposed';
  /** As it is held. */
  readonly shape: MatrixShape;
  readonly bytes: number;
  readonly source: FileSource;
  /** For experts: expert e is the groups from firstUnit[e] up to firstUnit[e + 1]. */
  readonly firstUnit?: readonly number[] | undefined;
}

export interface ShardPlan {
  readonly heads: Range;
  /** Those that the query heads read; none under latent attention. */
  readonly keyHeads: Range;
  /** Rank i holds the tokens from firstToken[i] up to firstToken[i + 1]. */
  readonly firstToken: readonly number[];
  readonly tokens: Range;
  /** The columns of the draft block's joined states that this rank projects; none without the block. */
  readonly joined: Range;
  /** By name. A weight of which the rank has no share is absent. */
  readonly weights: ReadonlyMap<string, WeightShare>;
}

/** Equal windows on a tensor seen as one matrix. Each `perGroup` of them, end to end, make a group. */
interface Windows {
  readonly rows: number;
  readonly cols: number;
  readonly corners: readonly (readonly [row: number, col: number])[];
  readonly perGroup?: number;
  readonly firstUnit?: readonly number[] | undefined;
}

/** Equal slices of the width, each of one expert. */
interface Units {
  readonly width: number;
  readonly slices: readonly { readonly expert: number; readonly first: number }[];
  readonly firstUnit?: readonly number[];
}

const F16 = tensorTypeNamed('F16');
const F32 = tensorTypeNamed('F32');

const grainOf = ({ type }: TensorInfo): number => Math.max(GRAIN, type.blockSize);
const indices = ({ first, count }: Range): number[] => Array.from({ length: count }, (_, i) => first + i);

/** Heads go out in the smallest groups that fill whole blocks of every layer's `attn_output`. */
function dealHeads({ config, file, weights }: Model, seat: Seat): Range {
  const { heads, value } = config.attention;
  const outputs = weights.filter(({ split }) => split.by === 'head-input');
  const grain = Math.max(...outputs.map(({ tensor }) => grainOf(tensorOf(file, tensor))));
  let group = 1;
  while ((group * value) % grain !== 0) group++;
  return dealInRuns(heads, group, seat);
}

function keyHeadsOf({ config: { attention } }: Model, { first, count }: Range): Range {
  if (!attention.grouped || count === 0) return { first: 0, count: 0 };
  const groupSize = attention.heads / attention.grouped.keyHeads;
  const firstKey = Math.floor(first / groupSize);
  return { first: firstKey, count: Math.ceil((first + count) / groupSize) - firstKey };
}

export const dealKeyHeads = (model: Model, seat: Seat): Range => keyHeadsOf(model, dealHeads(model, seat));

function dealJoined({ config, file, weights }: Model, seat: Seat): Range {
  const weight = weights.find(({ split }) => split.by === 'joined');
  return weight ? dealInRuns(2 * config.hidden, grainOf(tensorOf(file, weight.tensor)), seat) : { first: 0, count: 0 };
}

/** One slice of every expert for each rank where that comes out even, and otherwise narrow slices dealt in turn. */
function unitWidth(width: number, grain: number, ranks: number): number {
  if (width % (grain * ranks) === 0) return width / ranks;
  let unit = 256;
  while (width % unit !== 0) unit /= 2;
  return unit;
}

function dealUnits({ layer, down, width, experts }: GatedCut, { file }: Model, seat: Seat): Units {
  const grain = grainOf(tensorOf(file, down));
  if (experts === undefined) {
    const { first, count } = dealInRuns(width, grain, seat, layer);
    return { width: count, slices: [{ expert: 0, first }] };
  }
  const unit = unitWidth(width, grain, seat.ranks);
  const slices: { expert: number; first: number }[] = [];
  const firstUnit = [0];
  for (let expert = 0; expert < experts; expert++) {
    for (const slice of indices(deal(width / unit, seat, layer * experts + expert))) {
      slices.push({ expert, first: slice * unit });
    }
    firstUnit.push(slices.length);
  }
  return { width: unit, slices, firstUnit };
}

function windowsOf({ shape, split }: WeightEntry, model: Model, seat: Seat, heads: Range, tokens: Range): Windows {
  const cols = shape.at(-1) ?? 1;
  const height = shape.slice(0, -1).reduce((product, size) => product * size, 1);
  const { attention } = model.config;
  switch (split.by) {
    case 'floats':
    case 'none':
      return { rows: height, cols, corners: [[0, 0]] };
    case 'token':
      return { rows: tokens.count, cols, corners: [[tokens.first, 0]] };
    case 'head': {
      const corners = indices(heads).map((head) => [(head * height) / attention.heads + split.offset, 0] as const);
      return { rows: split.rows, cols, corners, perGroup: split.as === 'flat' ? heads.count : 1 };
    }
    case 'key-head': {
      const { first, count } = keyHeadsOf(model, heads);
      return { rows: count * attention.value, cols, corners: [[first * attention.value, 0]] };
    }
    case 'head-input':
      return { rows: height, cols: heads.count * attention.value, corners: [[0, heads.first * attention.value]] };
    case 'joined': {
      const { first, count } = dealJoined(model, seat);
      return { rows: height, cols: count, corners: [[0, first]] };
    }
    case 'width':
    case 'width-input': {
      const { width, slices, firstUnit } = dealUnits(split.cut, model, seat);
      const expertRows = height / (split.cut.experts ?? 1);
      return split.by === 'width'
        ? {
            rows: width,
            cols,
            firstUnit,
            corners: slices.map(({ expert, first }) => [expert * expertRows + split.offset + first, 0]),
          }
        : {
            rows: expertRows,
            cols: width,
            firstUnit,
            corners: slices.map(({ expert, first }) => [expert * expertRows, first]),
          };
    }
  }
}

/** A slice of a fused tensor is split as a tensor of its own would be. */
function windowsInTensor(entry: WeightEntry, model: Model, seat: Seat, heads: Range, tokens: Range): Windows {
  const { shape, slice } = entry;
  if (!slice) return windowsOf(entry, model, seat, heads, tokens);
  const windows = windowsOf({ ...entry, shape: shape.with(0, slice.count) }, model, seat, heads, tokens);
  const [down, across] = shape.length === 1 ? [0, slice.first] : [slice.first, 0];
  return { ...windows, corners: windows.corners.map(([row, col]) => [row + down, col + across]) };
}

function shareOf({ split }: WeightEntry, tensor: TensorInfo, windows: Windows): WeightShare {
  const { rows, cols, corners, perGroup = 1, firstUnit } = windows;
  const stride = bytesOf(tensor.type, tensor.shape.at(-1) ?? 1);
  const run = bytesOf(tensor.type, cols);
  const spans = corners.map(
    ([row, col]): FileSpan => ({
      offset: tensor.offset + row * stride + bytesOf(tensor.type, col),
      run,
      stride,
      count: rows,
    }),
  );
  const held = (form: WeightShare['form'], type: TensorType, heldRows: number, heldCols: number): WeightShare => ({
    tensor,
    form,
    shape: { type: type.id, groups: corners.length / perGroup, rows: heldRows, cols: heldCols },
    bytes: bytesOf(type, corners.length * rows * cols),
    source: { path: tensor.path, spans },
    firstUnit,
  });
  if (split.by === 'floats') return held('floats', F32, rows, cols);
  if (split.by === 'head' && split.as === 'transposed') return held('transposed', F16, cols, rows);
  return held('packed', tensor.type, rows * perGroup, cols);
}

export function planShard(model: Model, seat: Seat): ShardPlan {
  const { vocabularySize } = model.config;
  if (seat.ranks > vocabularySize)
    throw new UserError(`${vocabularySize} tokens cannot be shared by ${seat.ranks} ranks`);
  const heads = dealHeads(model, seat);
  const tokens = deal(vocabularySize, seat);
  const firstToken = Array.from({ length: seat.ranks }, (_, rank) => deal(vocabularySize, { ...seat, rank }).first);
  const weights = new Map<string, WeightShare>();
  for (const entry of model.weights) {
    const windows = windowsInTensor(entry, model, seat, heads, tokens);
    if (windows.corners.length * windows.rows * windows.cols === 0) continue;
    weights.set(entry.name, shareOf(entry, tensorOf(model.file, entry.tensor), windows));
  }
  return {
    heads,
    keyHeads: keyHeadsOf(model, heads),
    tokens,
    joined: dealJoined(model, seat),
    firstToken: [...firstToken, vocabularySize],
    weights,
  };
}
