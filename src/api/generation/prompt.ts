import type { RenderedPrompt } from '../../text/template/chat-template.js';
import { countOf, joined } from '../../text/tokenizer.js';
import { badRequest, contextOverflow } from '../errors.js';
import type { GenerationFields } from '../generation-fields.js';
import { LIMITS, requireWithin } from '../limits.js';
import type { ModelSizes, TextContext } from '../text-context.js';

export function requireTokens(ids: readonly number[], { vocabularySize }: ModelSizes, param: string): void {
  const stray = ids.find((id) => !(Number.isInteger(id) && id >= 0 && id < vocabularySize));
  if (stray === undefined) return;
  throw badRequest(`${param} holds the token id ${stray}; the vocabulary has ids 0 to ${vocabularySize - 1}`, param);
}

/** In a string, every control token that is spelled is meant. */
type PromptText = string | RenderedPrompt;

const textOf = (prompt: PromptText): string => (typeof prompt === 'string' ? prompt : prompt.text);

/** In slices, since it is not bound by the context length. */
export async function encodeText(
  prompt: PromptText,
  addSpecial: boolean,
  { tokenizer }: TextContext,
): Promise<Int32Array[]> {
  requireWithin(textOf(prompt).length, LIMITS.promptCharacters, 'characters', 'prompt');
  const { addBos, bos } = tokenizer.vocabulary.data;
  const slices = await tokenizer.encodeSlices(
    typeof prompt === 'string' ? tokenizer.controlTokens.mark(prompt) : prompt.marked,
  );
  return addSpecial && addBos && bos !== undefined && slices[0]?.[0] !== bos ? [Int32Array.of(bos), ...slices] : slices;
}

/** Ordinary text has fewer characters to a token, so only text past this is worth a first, quick count. */
const CHARACTERS_PER_TOKEN = 6;

/** A prompt's tokens, truncated if the request asks. Text far past the context is refused before all of it is read. */
export async function promptTokens(
  prompt: PromptText | number[],
  addSpecial: boolean,
  fields: GenerationFields,
  context: TextContext,
): Promise<number[]> {
  const { maxModelLen } = context;
  const { truncate_prompt_tokens: keep, max_tokens: output = 1 } = fields;
  if (Array.isArray(prompt)) requireTokens(prompt, context, 'prompt');
  else if (keep === undefined && textOf(prompt).length > Math.max(CHARACTERS_PER_TOKEN * maxModelLen, 1 << 17)) {
    const estimate = await context.tokenizer.estimateIfOver(textOf(prompt), maxModelLen);
    if (estimate !== undefined) throw contextOverflow(estimate, output, maxModelLen);
  }
  const slices = Array.isArray(prompt) ? [Int32Array.from(prompt)] : await encodeText(prompt, addSpecial, context);
  const total = countOf(slices);
  if (total === 0) throw badRequest('the prompt must not be empty', 'prompt');
  if (keep === 0) throw badRequest('truncate_prompt_tokens must be -1 or at least 1', 'truncate_prompt_tokens');
  const count = Math.min(total, keep === -1 ? Math.max(1, maxModelLen - output) : (keep ?? total));
  if (count > LIMITS.promptTokens) throw contextOverflow(count, output, maxModelLen);
  return fields.truncation_side === 'right' ? joined(slices, 0, count) : joined(slices, total - count, total);
}
