// The seeded models in the other forms that converters write, held against the same references.

import { readFileSync, writeFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import { describe, expect, onTestFinished, test } from 'vitest';
import { loadAddon } from '../../src/addon/load.js';
import { engineConfig } from '../../src/engine/config/config.js';
import { chooseSpeculation } from '../../src/engine/speculation/choose.js';
import { openModelFile } from '../../src/gguf/model-file.js';
import { tensorTypeNamed } from '../../src/gguf/tensor-types.js';
import { openModel } from '../../src/model/model.js';
import { withMtp } from '../../src/model/mtp-block.js';
import { diagnose } from '../doctor/small-models.js';
import { openEdited, writeEdited } from '../model/edited-model.js';
import { acceptanceAt, answers, DEMO, END_TOKENS, observedEngine } from '../speculation/demo.js';
import { checkLogprobs, describeResult, readReference } from '../support/conformance/check-logprobs.js';
import { readSpec } from '../support/conformance/model-spec.js';
import { specTensors } from '../support/conformance/synth-model.js';
import { collect, requestFor } from '../support/engine/requests.js';
import { type TensorToWrite, type Value, writeGguf } from '../support/gguf-writer.js';
import { metricOf, type RunningServer, startServer } from '../support/server.js';
import { temporaryFolder } from '../support/temporary.js';

const EXACT = ['--device', 'cpu', '--dtype', 'float16'];

async function serve(...args: string[]): Promise<RunningServer> {
  const server = await startServer([...args, ...EXACT]);
  onTestFinished(async () => void (await server.stop()));
  return server;
}

async function expectConformance({ url }: RunningServer, model: string): Promise<void> {
  const results = await checkLogprobs(url, readReference(model), { tokens: 48 });
  expect(results.filter(({ ok }) => !ok).map(describeResult)).toEqual([]);
}

describe('fused QKV', () => {
  const F32 = tensorTypeNamed('F32');

  /** The three parts have different types, so the fused tensor holds their values as float32. */
  function fuse(parts: TensorToWrite[]): TensorToWrite {
    const [{ name, shape }] = parts as [TensorToWrite];
    const rows = parts.reduce((sum, part) => sum + (part.shape[0] as number), 0);
    const decoded = ({ type, pieces }: TensorToWrite): Uint8Array =>
      new Uint8Array(loadAddon().dequantize(type.id, Buffer.concat([...(pieces?.() ?? [])])).buffer);
    return {
      name: name.replace('_q.', '_qkv.'),
      shape: shape.with(0, rows),
      type: F32,
      pieces: () => parts.map(decoded),
    };
  }

  function fusedModel(endings: string): string {
    const pattern = new RegExp(`attn_([qkv])\\.(${endings})`);
    const tensors = (all: TensorToWrite[]): TensorToWrite[] =>
      all.flatMap((tensor) => {
        const part = pattern.exec(tensor.name)?.[1];
        const sibling = (letter: string) =>
          all.filter(({ name }) => name === tensor.name.replace('_q.', `_${letter}.`));
        if (part === undefined) return [tensor];
        return part === 'q' ? [fuse([...'qkv'].flatMap(sibling))] : [];
      });
    return writeEdited('glm45', { tensors, withWeights: true });
  }

  test.each([
    ['weight|bias', 3],
    ['weight', 1],
  ])('in %s conforms at --tp %d', async (endings, ranks) => {
    const path = fusedModel(endings);
    expect(openModelFile(path).tensors.has('blk.1.attn_k.weight')).toBe(false);
    await expectConformance(await serve(path, '--tp', String(ranks)), 'glm45');
  });

  test('passes the doctor', async () => {
    const { fault } = await diagnose(fusedModel('weight|bias'), [
      '--device',
      'cpu',
      '--tp',
      '3',
      '--max-model-len',
      '64',
    ]);
    expect(fault).toBeUndefined();
  });
});

describe('an mtp file beside the model', () => {
  const isDraft = ({ name }: TensorToWrite): boolean => name.startsWith('blk.3.');

  /** As llama.cpp's converter writes them with --no-mtp and --mtp. */
  function splitModel(withWeights: boolean): string {
    const folder = temporaryFolder();
    writeEdited('glm5-small', {
      path: join(folder, 'M-Q4_K.gguf'),
      metadata: { 'glm-dsa.block_count': 3, 'glm-dsa.nextn_predict_layers': undefined },
      tensors: (all) => all.filter((tensor) => !isDraft(tensor)),
      withWeights,
    });
    writeEdited('glm5-small', {
      path: join(folder, 'mtp-M-Q8_0.gguf'),
      tensors: (all) => all.filter((tensor) => isDraft(tensor) || !tensor.name.startsWith('blk.')),
      withWeights,
    });
    return folder;
  }

  function choose(path: string): { paths: string[]; warnings: string[] } {
    const warnings: string[] = [];
    const notify = (level: string, message: string) => level === 'warn' && warnings.push(message);
    const { model } = chooseSpeculation(openModel(path), engineConfig({ modelPath: path }), notify);
    return { paths: model.file.paths.map((each) => basename(each)), warnings };
  }

  test('drafts, and the model conforms', async () => {
    const server = await serve(splitModel(true), '--tp', '2', '-sc', '{"method": "mtp", "num_speculative_tokens": 2}');
    await expectConformance(server, 'glm5-small');
    expect(await metricOf(server, 'vllm:spec_decode_num_draft_tokens_total')).toBeGreaterThan(0);
  });

  test('drafts as well for the demo as its own block does: 95% are accepted', async () => {
    const folder = temporaryFolder();
    const demo = openModelFile(DEMO);
    const layers = openModel(DEMO).config.layers.length;
    const copy = (name: string, keeps: (tensor: string) => boolean): void =>
      writeGguf(
        join(folder, name),
        Object.fromEntries(
          [...demo.metadata.values]
            .filter(([key]) => !key.startsWith('split.'))
            .map(([key, value]) => [
              key,
              typeof value === 'number' && !Number.isInteger(value) ? { f32: value } : (value as Value),
            ]),
        ),
        [...demo.tensors.values()]
          .filter((tensor) => keeps(tensor.name))
          .map((tensor) => ({
            ...tensor,
            pieces: () => [readFileSync(tensor.path).subarray(tensor.offset, tensor.offset + tensor.bytes)],
          })),
      );
    copy('demo.gguf', (tensor) => !tensor.startsWith(`blk.${layers}.`));
    copy('mtp-demo.gguf', (tensor) => tensor.startsWith(`blk.${layers}.`));
    const observed = await observedEngine({
      modelPath: folder,
      speculativeConfig: { method: 'mtp', numSpeculativeTokens: 1 },
    });
    for (const { promptIds } of answers.chats) {
      await collect(observed.engine.generate(requestFor(promptIds, { maxTokens: 40, stopTokens: END_TOKENS })));
    }
    expect(observed.drafts.length).toBeGreaterThan(100);
    expect(acceptanceAt(0, observed)).toBeGreaterThanOrEqual(0.95);
  });

  test("is passed over if it is another model's, and never keeps the model from being served", () => {
    const folder = splitModel(false);
    writeEdited('glm45', { path: join(folder, 'mtp-M-Q4_K.gguf') });
    expect(choose(folder)).toEqual({ paths: ['M-Q4_K.gguf', 'mtp-M-Q8_0.gguf'], warnings: [] });
    writeFileSync(join(folder, 'mtp-M-Q8_0.gguf'), '');
    expect(choose(folder)).toEqual({
      paths: ['M-Q4_K.gguf'],
      warnings: [
        expect.stringMatching(/mtp-M-Q4_K.gguf cannot be used: it holds no MTP block for .*Q8_0.gguf is empty/),
      ],
    });
  });
});

describe('GLM-5.3, with an indexer in every block and no list of those that select', () => {
  test('conforms from parts of which the first has no tensors', async () => {
    const model = 'glm52-implied-index';
    const [folder, tensors] = [temporaryFolder(), specTensors(readSpec(model), false)];
    const pathOf = (part: number): string => join(folder, `M-0000${part + 1}-of-00002.gguf`);
    const keysOf = (part: number) => ({ 'split.no': part, 'split.count': 2, 'split.tensors.count': tensors.length });
    writeEdited(model, { path: pathOf(0), metadata: keysOf(0), tensors: () => [] });
    writeGguf(pathOf(1), keysOf(1), tensors);
    await expectConformance(await serve(pathOf(0), '--tp', '2'), model);
  });

  test('at full size, loads 21 indexers in the trunk, and one for the MTP block', () => {
    const metadata = { 'glm-dsa.context_length': 2 ** 20, 'glm-dsa.rope.freq_base': { f32: 8e6 } };
    const { file, weights } = withMtp(openEdited('plan-glm5-full', { metadata }));
    const blocksOf = (names: string[]): number[] =>
      names.flatMap((name) => /^blk\.(\d+)\.indexer\.attn_k\./.exec(name)?.[1] ?? []).map(Number);
    expect(blocksOf([...file.tensors.keys()])).toHaveLength(79);
    const everyFourth = Array.from({ length: 19 }, (_, at) => 2 + 4 * at);
    expect(blocksOf(weights.map(({ tensor }) => tensor))).toEqual([0, 1, ...everyFourth, 78]);
  });
});

test('DeepSeek-V3.2 with no indexer gets a context of 2,048, and the reason, unless more is asked for', async () => {
  const path = writeEdited('deepseek3', { metadata: { 'general.name': 'DeepSeek-V3.2' }, withWeights: true });
  for (const [flags, length] of [
    [[], 2048],
    [['--max-model-len', '4096'], 4096],
  ] as const) {
    const server = await serve(path, ...flags);
    const { data } = await (await fetch(`${server.url}/v1/models`)).json();
    expect([data[0].max_model_len, server.output()]).toEqual([length, expect.stringContaining('lacks the indexer')]);
  }
});
