import type { SamplingSettings } from '../../engine/types.js';
import { numberText } from '../../text/json/spelling.js';
import { badRequest, quoted } from '../errors.js';
import type { GenerationFields } from '../generation-fields.js';
import type { TextContext } from '../text-context.js';
import { requireTokens } from './prompt.js';

const GREEDY_BELOW = 1e-5;
const LOWEST_TEMPERATURE = 0.01;
const MAX_BIAS = 100;

/** Read from the body's own digits, since a double holds only 53 bits. */
export function seedOf(body: { readonly seed?: number }): bigint | undefined {
  if (body.seed === undefined || body.seed === -1) return undefined;
  const digits = numberText(body, 'seed');
  const seed = /^-?\d+$/.test(digits) ? BigInt(digits) : BigInt(body.seed);
  if (seed !== BigInt.asIntN(64, seed)) throw badRequest('seed must fit a signed 64-bit integer', 'seed');
  return seed;
}

function biasOf({ logit_bias: given = {} }: GenerationFields, context: TextContext): Map<number, number> | undefined {
  const bias = new Map<number, number>();
  for (const [key, value] of Object.entries(given)) {
    if (!/^-?\d+$/.test(key) || typeof value !== 'number') {
      throw badRequest(`logit_bias must map token ids to numbers, and does not at ${quoted(key)}`, 'logit_bias');
    }
    bias.set(Number(key), Math.min(MAX_BIAS, Math.max(-MAX_BIAS, value)));
  }
  requireTokens([...bias.keys()], context, 'logit_bias');
  return bias.size > 0 ? bias : undefined;
}

async function bannedOf(words: readonly string[], { tokenizer }: TextContext): Promise<number[][]> {
  const banned: number[][] = [];
  for (const word of words) {
    const bare = word.trimStart();
    for (const form of bare === '' ? [word] : [bare, ` ${bare}`]) banned.push(await tokenizer.encode(form));
  }
  return banned.filter((ids) => ids.length > 0);
}

/** Each value is the request's, else the server's, else neutral. */
export async function samplingOf(fields: GenerationFields, context: TextContext): Promise<SamplingSettings> {
  const server = context.settings.sampling ?? {};
  const temperature = fields.temperature ?? server.temperature ?? 1;
  const greedy = temperature < GREEDY_BELOW;
  const topK = fields.top_k ?? server.top_k ?? 0;
  requireTokens(fields.allowed_token_ids ?? [], context, 'allowed_token_ids');
  return {
    temperature: greedy ? 0 : Math.max(temperature, LOWEST_TEMPERATURE),
    topP: greedy ? 1 : (fields.top_p ?? server.top_p ?? 1),
    topK: greedy || topK < 0 || topK >= context.vocabularySize ? 0 : topK,
    minP: greedy ? 0 : (fields.min_p ?? server.min_p ?? 0),
    presencePenalty: fields.presence_penalty ?? server.presence_penalty ?? 0,
    frequencyPenalty: fields.frequency_penalty ?? server.frequency_penalty ?? 0,
    repetitionPenalty: fields.repetition_penalty ?? server.repetition_penalty ?? 1,
    logitBias: biasOf(fields, context),
    allowedTokens: fields.allowed_token_ids && [...new Set(fields.allowed_token_ids)],
    bannedSequences: fields.bad_words?.length ? await bannedOf(fields.bad_words, context) : undefined,
  };
}
