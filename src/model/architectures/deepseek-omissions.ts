// What converters have left out of published files, and how the models that need it are recognised.
import { basename } from 'node:path';
import type { Metadata, MetadataValue } from '../../gguf/metadata.js';
import type { ModelFile } from '../../gguf/model-file.js';
import { size } from '../sizes.js';
import type { ModelSource } from './hparams.js';

const NAMING_KEY = /^general\.(name|basename|finetune|repo_url|source\..*|base_model\.\d+\.(name|repo_url))$/;

/** A converter takes `general.name` from a folder's name, so the file's other names count too. */
function isNamed({ metadata, paths }: ModelFile, pattern: RegExp): boolean {
  const names = [...metadata.values].filter(([key]) => NAMING_KEY.test(key)).map(([, name]) => String(name));
  return [...names, basename(paths[0] ?? '')].some((name) => pattern.test(name));
}

const isYarn = (keys: Metadata): boolean => keys.string('rope.scaling.type', '') === 'yarn';
const isKimi = ({ metadata }: ModelFile, keys: Metadata): boolean =>
  metadata.string('tokenizer.ggml.pre', '') === 'kimi-k2' || keys.integer('expert_count', 0) === 384;
const hasSizes = (keys: Metadata, hidden: number, experts: number): boolean =>
  keys.integer('embedding_length') === hidden && keys.integer('expert_count', 0) === experts;

interface Omission {
  readonly model: string;
  /** From the model's own config. They apply if the first is absent or 0. */
  readonly values: Readonly<Record<string, number>>;
  matches(file: ModelFile, keys: Metadata): boolean;
}

const OMISSIONS: readonly Omission[] = [
  {
    model: 'DeepSeek V3 or R1',
    values: { expert_group_count: 8, expert_group_used_count: 4 },
    matches: (file, keys) =>
      hasSizes(keys, 7168, 256) && keys.integer('expert_gating_func', 0) !== 1 && !isKimi(file, keys),
  },
  {
    model: 'DeepSeek V2 or V2.5',
    values: { expert_group_count: 8, expert_group_used_count: 3 },
    matches: (_, keys) => hasSizes(keys, 5120, 160) && keys.integer('expert_gating_func', 0) !== 2,
  },
  {
    model: 'Kimi K2',
    values: { 'rope.scaling.yarn_beta_fast': 1 },
    // K2 0905 shares its factor of 64 with K2.5, whose beta is the usual 32.
    matches: (file, keys) =>
      isYarn(keys) &&
      isKimi(file, keys) &&
      (keys.number('rope.scaling.factor', 0) === 32 || isNamed(file, /k2.*0905/i)),
  },
];

/** Puts back the keys that were left out, with a notice of each. */
export function completeKeys(source: ModelSource): ModelSource {
  const { file, keys: stated, notices } = source;
  const added: [string, MetadataValue][] = [];
  for (const { model, values, matches } of OMISSIONS) {
    const entries = Object.entries(values);
    const [[first]] = entries as [[string, number]];
    if (stated.number(first, 0) !== 0 || !matches(file, stated)) continue;
    added.push(...entries);
    const taken = entries.map(([key, value]) => `${key} = ${value}`).join(', ');
    notices.push(`the file lacks ${stated.fullKey(first)}, and is taken for ${model}: ${taken}`);
  }
  return { ...source, keys: stated.with(added) };
}

const V3_2_TOP_K = 2048;

/** For a model with sparse attention that was written as `deepseek2`: the top-k of the indexer that it has lost. */
export function droppedIndexerTopK({ file, keys }: ModelSource): number | undefined {
  // YaRN tells it from a GLM-4.7-Flash that was distilled from it, and named for it.
  const isV32 = isYarn(keys) && isNamed(file, /deepseek.*(v3[._]?2|math.v2)(?!\d)/i);
  return size(keys, 'attention.indexer.top_k', { min: 0, fallback: 0 }) || (isV32 ? V3_2_TOP_K : undefined);
}
