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

/** ID:NAME for each type of ik_llama.cpp that llama.cpp does not have. */
const IK_TYPES = `
  97:Q8_0_X4 98:Q8_1_X4 99:Q8_2_X4 133:Q6_0 134:IQ1_BN 135:IQ2_BN 136:Q8_K64 137:IQ2_K 138:IQ3_K 139:IQ4_K 140:IQ5_K
  141:IQ6_K 144:IQ4_KS 145:IQ2_KS 146:IQ4_KSS 147:Q8_K16 148:Q8_K32 149:Q8_KR8 150:Q8_K128 151:Q8_KV 152:IQ5_KS
  153:IQ2_KT 154:IQ3_KT 155:IQ4_KT 156:IQ3_KS 157:IQ2_KL 158:IQ1_KT 202:Q4_0_R8 206:Q5_0_R4 208:Q8_0_R8 210:Q2_K_R4
  211:Q3_K_R4 212:Q4_K_R4 213:Q5_K_R4 214:Q6_K_R4 216:IQ2_XXS_R4 217:IQ2_XS_R4 218:IQ3_XXS_R4 219:IQ1_S_R4
  220:IQ4_NL_R4 221:IQ3_S_R4 222:IQ2_S_R4 223:IQ4_XS_R8 229:IQ1_M_R4 230:BF16_R16 233:Q6_0_R4 335:IQ2_BN_R4
  337:IQ2_K_R4 338:IQ3_K_R4 339:IQ4_K_R4 340:IQ5_K_R4 344:IQ4_KS_R4 352:IQ5_KS_R4 353:MXFP4_R8 397:Q8_K_R16
  398:Q8_KV_R8 399:Q8_K_R8`;

/** Any other type. It has no size, so that the header still reads and the model's check can refuse the tensor. */
export function unsizedType(id: number): TensorType {
  const ikName = new RegExp(`\\s${id}:(\\w+)`).exec(IK_TYPES)?.[1];
  return { id, name: ikName ? `ik_llama.cpp's own ${ikName}` : `type ${id}`, blockSize: 1, blockBytes: 0 };
}

export function tensorTypeNamed(name: string): TensorType {
  const type = TENSOR_TYPES.find((candidate) => candidate.name === name);
  if (!type) throw new Error(`no tensor type is named ${name}`);
  return type;
}

/** The size of `values` consecutive values, which must be whole blocks. */
export function bytesOf(type: TensorType, values: number): number {
  return (values / type.blockSize) * type.blockBytes;
}
