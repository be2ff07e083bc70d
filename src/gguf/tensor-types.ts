// The one table of GGUF's tensor types. The build generates the kernels' list from it.

/** How a tensor type packs values: `blockSize` of them take `blockBytes`. */
export interface TensorType {
  readonly id: number;
  readonly name: string;
  readonly blockSize: number;
  readonly blockBytes: number;
}

/** A floating-point number in a block. Its bits lie, lowest first, in the top `bitsPerByte` of each of `bytes`. */
export interface FloatField {
  readonly bytes: readonly number[];
  readonly bitsPerByte: number;
  readonly exponentBits: number;
  readonly mantissaBits: number;
  /** The format has no infinity and no NaN. */
  readonly isFinite?: boolean;
}

/** What is known of a served type's blocks without decoding them: enough to check them, and to make random ones. */
export interface BlockFloats {
  /** The block's scales or, in a float type, its value. */
  readonly scales: readonly FloatField[];
  /** The size of a random block's values when its scales are 1. */
  readonly rms?: number;
  /** Real files carry both signs of the scale. */
  readonly signed?: boolean;
  /** The block's minimum, and the ratio to the scale that centres the block. */
  readonly minimum?: readonly [FloatField, number];
}

function float(exponentBits: number, mantissaBits: number, ...bytes: number[]): FloatField {
  return { bytes, bitsPerByte: 8, exponentBits, mantissaBits };
}
const f16 = (at: number): FloatField => float(5, 10, at, at + 1);

/** The kernels serve the types that have `floats`. Of the others, only the size is known. */
const TABLE: readonly (readonly [name: string, id: number, size: number, bytes: number, floats?: BlockFloats])[] = [
  ['F32', 0, 1, 4, { scales: [float(8, 23, 0, 1, 2, 3)] }],
  ['F16', 1, 1, 2, { scales: [f16(0)] }],
  ['BF16', 30, 1, 2, { scales: [float(8, 7, 0, 1)] }],
  ['Q4_0', 2, 32, 18, { scales: [f16(0)], rms: 4.64, signed: true }],
  ['Q4_1', 3, 32, 20, { scales: [f16(0)], rms: 4.61, minimum: [f16(2), -7.5] }],
  ['Q5_0', 6, 32, 22, { scales: [f16(0)], rms: 9.24, signed: true }],
  ['Q5_1', 7, 32, 24, { scales: [f16(0)], rms: 9.22, minimum: [f16(2), -15.5] }],
  ['Q8_0', 8, 32, 34, { scales: [f16(0)], rms: 73.7 }],
  ['Q2_K', 10, 256, 84, { scales: [f16(80)], rms: 13.9, minimum: [f16(82), 1.5] }],
  ['Q3_K', 11, 256, 110, { scales: [f16(108)], rms: 43.3, signed: true }],
  ['Q4_K', 12, 256, 144, { scales: [f16(0)], rms: 258, minimum: [f16(2), 7.5] }],
  ['Q5_K', 13, 256, 176, { scales: [f16(0)], rms: 527, minimum: [f16(2), 15.5] }],
  ['Q6_K', 14, 256, 210, { scales: [f16(208)], rms: 1361, signed: true }],
  ['IQ1_S', 19, 256, 50, { scales: [f16(0)], rms: 7.18 }],
  ['IQ1_M', 29, 256, 56, { scales: [{ ...float(5, 10, 49, 51, 53, 55), bitsPerByte: 4 }], rms: 7.19 }],
  ['IQ2_XXS', 16, 256, 66, { scales: [f16(0)], rms: 53.1 }],
  ['IQ2_XS', 17, 256, 74, { scales: [f16(0)], rms: 55.9 }],
  ['IQ2_S', 22, 256, 82, { scales: [f16(0)], rms: 56.5 }],
  ['IQ3_XXS', 18, 256, 98, { scales: [f16(0)], rms: 143 }],
  ['IQ3_S', 21, 256, 110, { scales: [f16(0)], rms: 140 }],
  ['IQ4_NL', 20, 32, 18, { scales: [f16(0)], rms: 67.7, signed: true }],
  ['IQ4_XS', 23, 256, 136, { scales: [f16(0)], rms: 1242, signed: true }],
  ['MXFP4', 39, 32, 17, { scales: [float(8, 0, 0)], rms: 2.93 }],
  ['NVFP4', 40, 64, 36, { scales: [0, 1, 2, 3].map((at) => ({ ...float(4, 3, at), isFinite: true })), rms: 2.93 }],
  ['Q8_K', 15, 256, 292],
  ['TQ1_0', 34, 256, 54],
  ['TQ2_0', 35, 256, 66],
  ['I8', 24, 1, 1],
  ['I16', 25, 1, 2],
  ['I32', 26, 1, 4],
  ['I64', 27, 1, 8],
  ['F64', 28, 1, 8],
];

/** Every type whose size we know. */
export const TENSOR_TYPES: readonly TensorType[] = TABLE.map(([name, id, blockSize, blockBytes]) => ({
  id,
  name,
  blockSize,
  blockBytes,
}));

const FLOATS = new Map(TABLE.map(([, id, , , floats]) => [id, floats]));

export const isServed = ({ id }: TensorType): boolean => FLOATS.get(id) !== undefined;
export const SERVED_TYPES: readonly TensorType[] = TENSOR_TYPES.filter(isServed);

/** Only for a served type. */
export const floatsOf = ({ id }: TensorType): BlockFloats => FLOATS.get(id) as BlockFloats;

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
