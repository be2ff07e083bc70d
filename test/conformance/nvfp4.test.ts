// A model in NVFP4 with `.scale` tensors, against the same weights multiplied out here and stored as F32.
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { openModelFile } from '../../src/gguf/model-file.js';
import { randomBlocks } from '../../src/gguf/random-blocks.js';
import { tensorTypeNamed } from '../../src/gguf/tensor-types.js';
import { openModel } from '../../src/model/model.js';
import { damage, diagnose, SMALL_STEPS } from '../doctor/small-models.js';
import {
  checkLogprobs,
  describeResult,
  type Reference,
  recordReference,
} from '../support/conformance/check-logprobs.js';
import { type ModelSpec, readSpec } from '../support/conformance/model-spec.js';
import { specMetadata, specTensors } from '../support/conformance/synth-model.js';
import { type TensorToWrite, writeGguf } from '../support/gguf-writer.js';
import { FULL, NO_CUDA } from '../support/kernels.js';
import { Random } from '../support/random.js';
import { type RunningServer, runCli, startServer } from '../support/server.js';
import { temporaryFolder } from '../support/temporary.js';

const [NVFP4, F32] = [tensorTypeNamed('NVFP4'), tensorTypeNamed('F32')];

/** Widths of three and five blocks, which no rank count here divides evenly. */
function small(base: string, metadata: ModelSpec['metadata'], layout?: ModelSpec['layout']): ModelSpec {
  const spec = readSpec(base);
  const sizes = { block_count: 2, context_length: 256, embedding_length: 192, feed_forward_length: 320 };
  const experts = { expert_count: 5, expert_used_count: 2, expert_feed_forward_length: 320, 'attention.head_count': 4 };
  return {
    ...spec,
    types: { '.': 'F32' },
    metadata: { ...spec.metadata, ...sizes, ...experts, ...metadata },
    layout: { ...spec.layout, ...layout },
  };
}

const MODELS = {
  'MLA, an indexer and MTP': small('glm5-sparse', {
    block_count: 3,
    'attention.indexer.top_k': 16,
    'attention.indexer.head_count': 8,
  }),
  'fused attn_kv_b and experts, and a tied head': small(
    'deepseek2-lite',
    { 'attention.head_count_kv': 4 },
    { fusedGateUp: true, tiedOutput: true },
  ),
  'GQA with fused attn_qkv': small('qwen3moe', {}),
};
type Name = keyof typeof MODELS;

function floats(name: string, shape: readonly number[], values: Float32Array): TensorToWrite {
  return { name, shape, type: F32, pieces: () => [Buffer.from(values.buffer)] };
}

/** From the format's definition: four E4M3 scales, each for 8 bytes of E2M1 codes, the low nibbles first. */
function decode(blocks: Buffer): Float64Array {
  const minifloat = (exponent: number, mantissa: number, bias: number): number =>
    exponent === 0 ? mantissa * 2 ** (1 - bias) : (1 + mantissa) * 2 ** (exponent - bias);
  return Float64Array.from({ length: (blocks.length / 36) * 64 }, (_, at) => {
    const [block, sub] = [36 * (at >> 6), (at >> 4) & 3];
    const [scale, byte] = [blocks.readUInt8(block + sub), blocks.readUInt8(block + 4 + 8 * sub + (at & 7))];
    const code = at & 8 ? byte >> 4 : byte & 15;
    return (
      (code & 8 ? -1 : 1) * minifloat((code >> 1) & 3, (code & 1) / 2, 1) * minifloat(scale >> 3, (scale & 7) / 8, 7)
    );
  });
}

function withFusedQkv(tensors: TensorToWrite[]): TensorToWrite[] {
  const heightOf = (name: string): number => tensors.find((each) => each.name === name)?.shape[0] ?? 0;
  return tensors.flatMap((tensor) => {
    if (/\d\.attn_[kv]\.weight/.test(tensor.name)) return [];
    const keys = tensor.name.endsWith('attn_q.weight') ? heightOf(tensor.name.replace('_q', '_k')) : 0;
    if (keys === 0) return tensor;
    return {
      ...tensor,
      name: tensor.name.replace('_q', '_qkv'),
      shape: tensor.shape.with(0, heightOf(tensor.name) + 2 * keys),
    };
  });
}

/** Every matrix, with block scales of up to 256 and tensor scales of about 1e-4, as a converted checkpoint has them. */
function write(name: Name, form: 'NVFP4' | 'F32', edit = (all: TensorToWrite[]) => all): string {
  const random = new Random(1);
  const tensors = withFusedQkv(specTensors(MODELS[name])).flatMap((tensor): TensorToWrite[] => {
    const { name, shape } = tensor;
    if (shape.length === 1) return [tensor];
    const values = shape.reduce((a, b) => a * b);
    const blocks = randomBlocks({ type: NVFP4, values, seed: name, spread: 490 });
    const count = name.includes('_exps') ? (shape[0] as number) : 1;
    const size = 1 / 490 / Math.sqrt(shape.at(-1) as number);
    const scales = Float32Array.from({ length: count }, () => size * (0.6 + random.uniform()));
    if (form === 'F32')
      return [
        floats(
          name,
          shape,
          Float32Array.from(
            decode(blocks),
            (value, at) => value * (scales[Math.floor((at * count) / values)] as number),
          ),
        ),
      ];
    return [
      { name, shape, type: NVFP4, pieces: () => [blocks] },
      floats(name.replace('.weight', '.scale'), [count], scales),
      floats(name.replace('.weight', '.input_scale'), [count], new Float32Array(count).fill(0.01)),
    ];
  });
  const path = join(temporaryFolder(), 'model.gguf');
  writeGguf(path, specMetadata(MODELS[name]), edit(tensors));
  return path;
}

async function serving<T>(args: readonly string[], use: (server: RunningServer) => Promise<T>): Promise<T> {
  const server = await startServer([...args, ...SMALL_STEPS, '--dtype', 'float16', '--num-gpu-blocks-override', '8']);
  try {
    return await use(server);
  } finally {
    await server.stop();
  }
}

describe.each(Object.keys(MODELS) as Name[])('with %s', (name) => {
  const prompt = Array.from({ length: 24 }, (_, at) => (at * at * 37 + 5) % 900);
  const isFirst = name === Object.keys(MODELS)[0];
  let reference: Promise<Reference> | undefined;

  for (const [device, ranks] of [
    ['cpu', 3],
    ['cpu', 1],
    ['cuda', 1],
    ['cuda', 3],
  ] as const) {
    const isQuick = device === 'cpu' ? ranks === 3 : ranks === 1 && isFirst;
    test.skipIf((device === 'cuda' && NO_CUDA) || !(FULL || isQuick))(
      `${ranks} ranks on ${device} give the logprobs of F32`,
      { timeout: 600_000 },
      async ({ annotate }) => {
        reference ??= serving([write(name, 'F32'), '--device', 'cpu'], ({ url }) =>
          recordReference(url, name, [prompt]),
        );
        const expected = await reference;
        const results = await serving([write(name, 'NVFP4'), '--device', device, '--tp', `${ranks}`], ({ url }) =>
          checkLogprobs(url, expected),
        );
        await annotate(results.map(describeResult).join('\n'));
        expect(results.filter(({ ok }) => !ok).map(describeResult)).toEqual([]);
      },
    );
  }

  test.runIf(FULL || isFirst)('the doctor finds nothing wrong with the weights or the operations', async () => {
    expect((await diagnose(write(name, 'NVFP4'), ['--device', 'cpu', '--tp', '2'])).fault).toBeUndefined();
  });
});

describe('tensor scales', () => {
  const name: Name = 'GQA with fused attn_qkv';

  test('count in the statistics of inspect', async () => {
    const statisticsOf = async (form: 'NVFP4' | 'F32'): Promise<unknown> => {
      const { stdout } = await runCli(['inspect', write(name, form), '--tensor', 'blk.1.ffn_up_exps', '--json']);
      return JSON.parse(stdout).statistics;
    };
    const expected = await statisticsOf('F32');
    expect(expected).toMatchObject({ rows: 1600 });
    expect(await statisticsOf('NVFP4')).toEqual(expected);
  });

  test.each([
    ['blk.0.attn_q.scale', [1], F32],
    ['blk.0.attn_norm.scale', [1], F32],
    ['blk.0.ffn_gate_inp.scale', [192], F32],
    ['blk.0.ffn_up_exps.scale', [4], F32],
    ['blk.0.attn_output.input_scale', [512], F32],
    ['output.scale', [1000], F32],
    ['output.scale', [1], tensorTypeNamed('F16')],
  ])('refuse %s of shape %j by name', (tensor, shape, type) => {
    const path = write(name, 'NVFP4', (all) => [
      ...all.filter((each) => each.name !== tensor),
      { name: tensor, shape, type },
    ]);
    expect(openModelFile(path).tensors.has(tensor)).toBe(true);
    expect(() => openModel(path)).toThrow(`tensor ${tensor} `);
  });

  test('stop the load if one is not finite', async () => {
    const path = write(name, 'NVFP4');
    damage(path, 'blk.1.ffn_down_exps.scale', 8, new Uint8Array(Float32Array.of(Number.NaN).buffer));
    await expect(serving([path, '--device', 'cpu'], async () => {})).rejects.toThrow(/ffn_down_exps\.scale holds NaN/);
  });
});
