// Makes the GGUF that a spec describes: seeded random weights, the same bytes on every machine.
import { createHash } from 'node:crypto';
import { existsSync, mkdirSync, renameSync } from 'node:fs';
import { dirname } from 'node:path';
import { randomPieces } from '../../../src/gguf/random-blocks.js';
import { tensorTypeNamed } from '../../../src/gguf/tensor-types.js';
import { packagePath } from '../../../src/package-root.js';
import { type TensorToWrite, type Value, writeGguf } from '../gguf-writer.js';
import { listTensors, type ModelSpec, readSpec, type SpecTensor, sizeIn } from './model-spec.js';

const FLOAT_KEYS = /epsilon|freq_base|weights_scale|scaling\.factor|log_multiplier|yarn_beta|lower_bound|swiglu_clamp/;

function firstMatch<T>(rules: Readonly<Record<string, T>> | undefined, name: string): T | undefined {
  return Object.entries(rules ?? {}).find(([pattern]) => new RegExp(pattern).test(name))?.[1];
}

/** Norms lie around 1 and biases around 0. A matrix keeps its input's size, times its gain. */
function distribution(spec: ModelSpec, { name, shape }: SpecTensor): { mean: number; spread: number } {
  const [least, most] = firstMatch(spec.ranges, name) ?? [];
  if (least !== undefined && most !== undefined)
    return { mean: (least + most) / 2, spread: (most - least) / 2 / Math.sqrt(3) };
  if (name.startsWith('rope_freqs')) return { mean: 3, spread: 0.5 };
  if (shape.length === 1) return name.endsWith('.bias') ? { mean: 0, spread: 0.1 } : { mean: 1, spread: 0.25 };
  const inputs = name.includes('token_embd') ? 1 : (shape.at(name.includes('attn_k_b') ? -2 : -1) as number);
  return { mean: 0, spread: (firstMatch(spec.gains, name) ?? 1) / Math.sqrt(inputs) };
}

/** With `holes`, the weights are left out, and the file takes no more disk than its header. */
export function specTensors(spec: ModelSpec, holes: boolean = false): TensorToWrite[] {
  return listTensors(spec).map((tensor) => {
    const { name, shape } = tensor;
    const isFloat = shape.length === 1 || name.includes('ffn_gate_inp');
    const type = tensorTypeNamed(isFloat ? 'F32' : (firstMatch(spec.types, name) ?? 'unnamed'));
    if ((shape.at(-1) as number) % type.blockSize !== 0)
      throw new Error(`${name}: rows are not whole ${type.name} blocks`);
    const random = {
      type,
      values: shape.reduce((a, b) => a * b),
      seed: `${spec.seed}/${name}`,
      ...distribution(spec, tensor),
    };
    return { name, shape, type, pieces: holes ? undefined : () => randomPieces(random) };
  });
}

/** Byte-level BPE: the 256 bytes, letter pairs, padding, and an end token last. */
function vocabulary(size: number, preTokenizer: string = 'glm4'): Record<string, Value> {
  let next = 256;
  const isPrintable = (byte: number): boolean => (byte > 32 && byte < 127) || (byte > 160 && byte !== 173);
  const bytes = Array.from({ length: 256 }, (_, byte) => String.fromCharCode(isPrintable(byte) ? byte : next++));
  const letters = [...'abcdefghijklmnopqrstuvwxyz'];
  const merges = letters.flatMap((a) => letters.map((b) => `${a} ${b}`)).slice(0, size - 257);
  const tokens = [...bytes, ...merges.map((merge) => merge.replace(' ', ''))];
  const normal = tokens.length;
  while (tokens.length < size - 1) tokens.push(`[PAD${tokens.length}]`);
  tokens.push('<|endoftext|>');
  return {
    'tokenizer.ggml.model': 'gpt2',
    'tokenizer.ggml.pre': preTokenizer,
    'tokenizer.ggml.tokens': tokens,
    'tokenizer.ggml.token_type': tokens.map((_, id) => ({ i32: id < normal ? 1 : id < size - 1 ? 5 : 3 })),
    'tokenizer.ggml.merges': merges,
    'tokenizer.ggml.bos_token_id': size - 1,
    'tokenizer.ggml.eos_token_id': size - 1,
    'tokenizer.ggml.add_bos_token': false,
  };
}

const asFloats = (value: unknown): Value => (Array.isArray(value) ? value.map(asFloats) : { f32: Number(value) });

const asListed = (item: number | boolean): Value => (typeof item === 'number' ? { i32: item } : item);

export function specMetadata(spec: ModelSpec): Record<string, Value> {
  const own = Object.entries(spec.metadata).map(([key, value]): [string, Value] => [
    `${spec.architecture}.${key}`,
    FLOAT_KEYS.test(key) ? asFloats(value) : Array.isArray(value) ? value.map(asListed) : value,
  ]);
  return {
    'general.architecture': spec.architecture,
    'general.name': spec.name,
    ...Object.fromEntries(own),
    ...vocabulary(sizeIn(spec, 'vocab_size'), spec.preTokenizer),
  };
}

export function writeModel(spec: ModelSpec, path: string, holes: boolean = false): void {
  writeGguf(path, specMetadata(spec), specTensors(spec, holes));
}

/** The path of the named spec's model, which is made on first use and kept in the build folder. */
export function modelPath(name: string, changes: Partial<ModelSpec> = {}): string {
  const spec = { ...readSpec(name), ...changes };
  const version = createHash('sha256').update(JSON.stringify(spec)).digest('hex').slice(0, 8);
  const path = packagePath(`.build/models/${name}-${version}.gguf`);
  if (existsSync(path)) return path;
  mkdirSync(dirname(path), { recursive: true });
  writeModel(spec, `${path}.${process.pid}`);
  renameSync(`${path}.${process.pid}`, path);
  return path;
}
