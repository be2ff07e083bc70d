import { expect, test } from 'vitest';
import { readHfOverrides } from '../../src/engine/config/hf-overrides.js';
import { openModel } from '../../src/model/model.js';
import { modelPath } from '../support/conformance/synth-model.js';

/** A letter for each layer that has an indexer. */
const lettersOf = (model: string, overrides: object): string =>
  openModel(modelPath(model), 'f16', readHfOverrides(overrides as never).indexPattern)
    .config.layers.map(({ indexer }) => (indexer ? (indexer.selection === 'shared' ? 'S' : 'F') : ''))
    .join('');

test.each([
  [{ index_topk_pattern: 'FSF' }, 'FSF'],
  [{ index_topk_pattern: 'FS' }, 'FSF'],
  [{ index_topk_pattern: 'FFSSSSSS', use_index_cache: true }, 'FFS'],
  [{ index_topk_pattern: 'FSS', use_index_cache: false }, 'FFF'],
  [{ index_topk_freq: 2 }, 'FFS'],
  [{ index_topk_freq: 2, index_skip_topk_offset: 1 }, 'FSF'],
])('%j gives %s', (overrides, letters) => expect(lettersOf('glm5-sparse', overrides).slice(0, 3)).toBe(letters));

test.each([
  ['glm5-sparse', { index_topk_pattern: 'SF' }, /layer 0 has no earlier selection/],
  ['glm5-sparse', { index_topk_pattern: 'FX' }, /only F and S/],
  ['glm5-sparse', { num_hidden_layers: 2 }, /num_hidden_layers/],
  ['glm52-shared-index', { index_topk_pattern: 'FFFFFFFF' }, /has no indexer of its own/],
  ['glm45', { index_topk_pattern: 'FS' }, /has no indexer/],
])('%s refuses %j', (model, overrides, message) => expect(() => lettersOf(model, overrides)).toThrow(message));
