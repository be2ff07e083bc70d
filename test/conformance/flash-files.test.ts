// GLM-5.3-Flash in the forms that are published, and in other sizes.
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { openModel } from '../../src/model/model.js';
import { openEdited } from '../model/edited-model.js';
import { checkLogprobs, describeResult, readReference } from '../support/conformance/check-logprobs.js';
import { type ModelSpec, readSpec } from '../support/conformance/model-spec.js';
import { specMetadata, specTensors } from '../support/conformance/synth-model.js';
import { writeGguf } from '../support/gguf-writer.js';
import { runCli, startServer } from '../support/server.js';
import { temporaryFolder } from '../support/temporary.js';

const MODEL = 'glm5-next-small';

test("the other spelling, the pool tensors' other names and an early file's keys are the same model", async () => {
  const { metadata, ...spec } = readSpec(MODEL);
  const left = Object.entries(metadata).filter(([key]) => !/select_tail|indexer.types|gating_func/.test(key));
  const added = { expert_shared_feed_forward_length: 512, 'attention.indexer.index_share_mtp': true };
  const early: ModelSpec = { ...spec, architecture: 'glm5next', metadata: { ...Object.fromEntries(left), ...added } };
  const tensors = specTensors(readSpec(MODEL)).map((tensor) => ({
    ...tensor,
    name: tensor.name.replace('indexer_compressor_', 'indexer.kpool_'),
    shape: tensor.name.includes('conv1d') ? [1, ...tensor.shape] : tensor.shape,
  }));
  const path = join(temporaryFolder(), 'model.gguf');
  writeGguf(path, specMetadata(early), tensors);
  expect(openModel(path).config.notices).toEqual([]);
  const server = await startServer([path, '--device', 'cpu', '--dtype', 'float16']);
  onTestFinished(async () => void (await server.stop()));
  expect(server.output()).toContain('speculating with mtp');
  const results = await checkLogprobs(server.url, readReference(MODEL), { tokens: 100 });
  expect(results.filter(({ ok }) => !ok).map(describeResult)).toEqual([]);
});

test.each([
  ['attention.indexer.kpool', 3, /kpool is 3, and only powers of two/],
  ['attention.indexer.kpool_select_tail', false, /kpool_select_tail is false/],
  ['hyper_connection.count', 8, /count is 8, and should be from 1 to 4/],
  ['rope.dimension_count', 64, /dimension_count is 64/],
  ['kda.gate_lower_bound', undefined, /lacks glm5-next.kda.gate_lower_bound/],
  ['attention.head_count_kv', [0, 1], /head_count_kv should cover its 8 layers/],
])('%s = %s is refused by name', (key, value, message) => {
  expect(() => openEdited(MODEL, { metadata: { [`glm5-next.${key}`]: value } })).toThrow(message);
});

test('inspect plans the published file on four cards, with its states', async () => {
  const path = openEdited('plan-glm5-next-full').file.paths[0] as string;
  const { stdout } = await runCli(['inspect', path, '--tp', '4', '--gpu-memory', '96G', '--json']);
  const { fit, recurrent, ranks, cacheBytesPerToken } = JSON.parse(stdout);
  // 34 layers of 16 heads, each with S and three rows of q, k and v.
  expect(recurrent.snapshotBytes).toBe(34 * 16 * 4 * 128 * (128 + 9));
  // 12 layers of a latent and a quarter of an index key, and two token ids.
  expect(cacheBytesPerToken).toBe(12 * (1024 + 64) + 8);
  expect(ranks[0].state).toBeGreaterThan((recurrent.sequences + recurrent.snapshots) * recurrent.snapshotBytes);
  expect(Math.min(recurrent.sequences, recurrent.snapshots)).toBeGreaterThanOrEqual(64);
  expect(fit.cacheTokens).toBeGreaterThan(2 ** 20);
});
