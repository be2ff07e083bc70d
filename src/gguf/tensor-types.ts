/** How a tensor type packs values: `blockSize` of them take `blockBytes`. */
export interface TensorType {
  readonly id: number;
  readonly name: string;
  readonly blockSize: number;
  readonly blockBytes: number;
}

const LAYOUTS: readonly (readonly [name: string, id: number, blockSize: number, blockBytes: number])[] = [
  ['F32', 0, 1, 4],
  ['F16', 1, 1, 2],
  ['Q4_0', 2, 32, 18],
  ['Q4_1', 3, 32, 20],
  ['Q5_0', 6, 32, 22],
  ['Q5_1', 7, 32, 24],
  ['Q8_0', 8, 32, 34],
  ['Q2_K', 10, 256, 84],
  ['Q3_K', 11, 256, 110],
  ['Q4_K', 12, 256, 144],
  ['Q5_K', 13, 256, 176],
  ['Q6_K', 14, 256, 210],
  ['Q8_K', 15, 256, 292],
  ['IQ2_XXS', 16, 256, 66],
  ['IQ2_XS', 17, 256, 74],
  ['IQ3_XXS', 18, 256, 98],
  ['IQ1_S', 19, 256, 50],
  ['IQ4_NL', 20, 32, 18],
  ['IQ3_S', 21, 256, 110],
  ['IQ2_S', 22, 256, 82],
  ['IQ4_XS', 23, 256, 136],
  ['I8', 24, 1, 1],
  ['I16', 25, 1, 2],
  ['I32', 26, 1, 4],
  ['I64', 27, 1, 8],
  ['F64', 28, 1, 8],
  ['IQ1_M', 29, 256, 56],
  ['BF16', 30, 1, 2],
  ['TQ1_0', 34, 256, 54],
  ['TQ2_0', 35, 256, 66],
  ['MXFP4', 39, 32, 17],
  ['NVFP4', 40, 64, 36],
];

/** Every type whose size we know. The kernels serve fewer: see `Addon.tensorTypes`. */
export const TENSOR_TYPES: readonly TensorType[] = LAYOUTS.map(([name, id, blockSize, blockBytes]) => ({
  id,
  name,
  blockSize,
  blockBytes,
}));

export function tensorTypeNamed(name: string): TensorType {
  const type = TENSOR_TYPES.find((candidate) => candidate.name === name);
  if (!type) throw new Error(`no tensor type is named ${name}`);
  return type;
}

/** The size of `values` consecutive values, which must be whole blocks. */
export function bytesOf(type: TensorType, values: number): number {
  return (values / type.blockSize) * type.blockBytes;
}
