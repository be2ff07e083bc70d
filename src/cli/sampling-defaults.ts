import { statSync } from 'node:fs';
import { join } from 'node:path';
import { Check } from 'typebox/schema';
import { SAMPLING_FLAGS } from '../api/flags.js';
import { SAMPLING_FIELDS } from '../api/generation-fields.js';
import type { SamplingDefaults } from '../api/settings.js';
import { UserError } from '../errors.js';
import { resolve } from '../flags/flag.js';
import type { Metadata } from '../gguf/metadata.js';
import { expandHome } from '../paths.js';
import { tryParseJson } from '../text/json/parse.js';
import { isObject, type JsonObject } from '../text/json/spelling.js';
import { readTextFile } from './files.js';
import { nearest } from './flags/names.js';
import type { ServeArgs } from './flags/serve-flags.js';

const SCHEMAS: Readonly<Record<string, object>> = {
  ...SAMPLING_FIELDS,
  max_new_tokens: { type: 'integer', minimum: 1 },
  thinking_token_budget: { type: 'integer', minimum: -1 },
};
const NAMES: readonly string[] = Object.keys(SCHEMAS);
const GGUF_KEYS = {
  temperature: 'temp',
  top_p: 'top_p',
  top_k: 'top_k',
  min_p: 'min_p',
  repetition_penalty: 'penalty_repeat',
};

function fromModel(metadata: Metadata): JsonObject {
  const keys = metadata.under('general.sampling');
  const present = Object.entries(GGUF_KEYS).filter(([, key]) => keys.has(key));
  // The file holds float32, in which 0.95 reads as 0.949999988.
  return Object.fromEntries(present.map(([name, key]) => [name, Number(keys.number(key).toPrecision(6))]));
}

function fromFile(given: string): JsonObject {
  const isFolder = statSync(expandHome(given), { throwIfNoEntry: false })?.isDirectory();
  const path = isFolder ? join(given, 'generation_config.json') : given;
  const config = tryParseJson(readTextFile(path, 'the generation config'));
  if (!isObject(config)) throw new UserError(`the generation config ${path} must hold a JSON object`);
  return config;
}

export function samplingDefaults(flags: ServeArgs, metadata: Metadata): SamplingDefaults {
  const { generationConfig: source, overrideGenerationConfig: override = {} } = resolve(SAMPLING_FLAGS, flags);
  const unknownName = Object.keys(override).find((name) => !NAMES.includes(name));
  if (unknownName !== undefined) {
    const hint = nearest(unknownName, NAMES);
    const advice = hint ? `did you mean "${hint}"?` : `it takes ${NAMES.join(', ')}`;
    throw new UserError(`--override-generation-config has the unknown key "${unknownName}": ${advice}`);
  }
  const base = source === 'vllm' ? {} : source === 'auto' ? fromModel(metadata) : fromFile(source);
  const entries = Object.entries({ ...base, ...override }).filter(
    ([name, value]) => NAMES.includes(name) && value !== null,
  );
  for (const [name, value] of entries) {
    if (!Check(SCHEMAS[name] as object, value)) {
      throw new UserError(`the generation config's ${name} is ${JSON.stringify(value)}, which is outside its range`);
    }
  }
  return Object.fromEntries(entries);
}
