// The request fields that shape generation, under vLLM's names. Other protocols translate theirs into these.
import * as Type from 'typebox/type';
import { LIMITS } from './limits.js';
import { anyObject, flag, integer, number, text, textOr, tokenIds } from './schema.js';

export const SAMPLING_FIELDS = {
  temperature: number({ minimum: 0, maximum: 2 }),
  top_p: number({ exclusiveMinimum: 0, maximum: 1 }),
  top_k: integer({ minimum: -1 }),
  min_p: number({ minimum: 0, maximum: 1 }),
  presence_penalty: number({ minimum: -2, maximum: 2 }),
  frequency_penalty: number({ minimum: -2, maximum: 2 }),
  repetition_penalty: number({ exclusiveMinimum: 0 }),
};

export const stopString = () => Type.String({ minLength: 1, maxLength: LIMITS.stopCharacters });

/** Every protocol takes these. */
export const SHARED_FIELDS = {
  ...SAMPLING_FIELDS,
  cache_salt: text({ minLength: 1, maxLength: 1024 }),
  priority: integer({ minimum: Number.MIN_SAFE_INTEGER, maximum: Number.MAX_SAFE_INTEGER }),
  min_tokens: integer({ minimum: 0 }),
  thinking_token_budget: integer({ minimum: -1 }),
  seed: integer({ description: 'Signed, of 64 bits; -1 for none' }),
  stop: Type.Optional(textOr(stopString(), { maxItems: LIMITS.stopStrings })),
  include_stop_str_in_output: flag(),
  stop_token_ids: Type.Optional(tokenIds({ maxItems: LIMITS.stopTokens })),
  ignore_eos: flag(),
  logit_bias: Type.Optional(anyObject()),
  allowed_token_ids: Type.Optional(tokenIds({ minItems: 1 })),
  bad_words: Type.Optional(Type.Array(stopString(), { maxItems: LIMITS.badWords })),
  skip_special_tokens: flag(),
  truncate_prompt_tokens: integer({ minimum: -1 }),
  truncation_side: Type.Optional(Type.Enum(['left', 'right'])),
  stream_interval: integer({ minimum: 1 }),
};

export const GenerationFields = Type.Object({
  ...SHARED_FIELDS,
  max_tokens: integer({ minimum: 0 }),
  n: integer({ minimum: 1, maximum: LIMITS.samples }),
  prompt_logprobs: integer({ minimum: -1 }),
  logprob_token_ids: Type.Optional(tokenIds({ maxItems: LIMITS.logprobTokenIds })),
  add_special_tokens: flag(),
});

export type GenerationFields = Type.Static<typeof GenerationFields>;

/** The shared fields of another protocol's body, without those that its schema never checked. */
export function sharedFields(body: object): GenerationFields {
  return Object.fromEntries(Object.entries(body).filter(([name]) => Object.hasOwn(SHARED_FIELDS, name)));
}
