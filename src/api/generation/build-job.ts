import type { GenerationRequest } from '../../engine/types.js';
import type { ConstraintDescription } from '../../text/matching/constraints.js';
import { PLAIN_TEXT } from '../../text/parsers/shape.js';
import { badRequest, contextOverflow } from '../errors.js';
import type { GenerationFields } from '../generation-fields.js';
import { LIMITS, requireWithin } from '../limits.js';
import type { TextContext } from '../text-context.js';
import { budgetOf, type ConstraintInput, constraintOf } from './constraint.js';
import type { Job, ReplySchemas } from './job.js';
import { requireTokens } from './prompt.js';
import { samplingOf } from './sampling.js';

export interface JobInput extends Partial<ConstraintInput> {
  readonly prompts: readonly number[][];
  readonly fields: GenerationFields;
  readonly seed?: bigint | undefined;
  /** For a request that sets no `max_tokens`; all the room that is left by default. */
  readonly defaultMaxTokens?: number | undefined;
  /** Alternatives to report, as `logprobCount` gives them. */
  readonly logprobs?: number | undefined;
  readonly promptLogprobs?: number | undefined;
  readonly schemas?: ReplySchemas | undefined;
}

/** How many alternatives a field asks for, where -1 is the whole vocabulary. */
export function logprobCount(asked: number | undefined, param: string, context: TextContext): number | undefined {
  if (asked === undefined) return undefined;
  const count = asked === -1 ? context.vocabularySize : asked;
  const { maxLogprobs } = context.settings;
  if (maxLogprobs !== -1 && count > maxLogprobs) {
    throw badRequest(
      `${param} asks for ${count} alternatives, and the limit is ${maxLogprobs} (--max-logprobs)`,
      param,
    );
  }
  return Math.min(count, context.vocabularySize);
}

function lengthsOf(
  input: JobInput,
  promptLength: number,
  context: TextContext,
): { maxTokens: number; minTokens: number } {
  const { max_tokens: asked, min_tokens: minTokens = 0 } = input.fields;
  const { maxModelLen, settings } = context;
  const room = maxModelLen - promptLength;
  const wanted = asked ?? Math.max(1, Math.min(room, input.defaultMaxTokens ?? room));
  const maxTokens = Math.min(wanted, settings.sampling?.max_new_tokens ?? wanted);
  if (maxTokens > room) throw contextOverflow(promptLength, maxTokens, maxModelLen);
  if (minTokens > maxTokens) {
    throw badRequest(`min_tokens is ${minTokens}, which is more than max_tokens (${maxTokens})`, 'min_tokens');
  }
  return { maxTokens, minTokens };
}

function stopStringsOf({ stop = [] }: GenerationFields): string[] {
  const stops = [stop].flat();
  for (const text of stops) {
    if (text === '') throw badRequest('stop must not be empty', 'stop');
    requireWithin(text.length, LIMITS.stopCharacters, 'characters', 'stop');
  }
  // Half a surrogate pair would match inside a character; UTF-8 turns it into U+FFFD.
  return stops.map((text) => Buffer.from(text).toString());
}

export async function buildJob(input: JobInput, context: TextContext): Promise<Job> {
  const { prompts, fields, promptLogprobs } = input;
  const { n = 1, stop_token_ids: stopIds = [], logprob_token_ids: logprobTokens = [] } = fields;
  requireWithin(prompts.length * n, LIMITS.choices, 'choices over all prompts', 'n');
  requireTokens(stopIds, context, 'stop_token_ids');
  requireTokens(logprobTokens, context, 'logprob_token_ids');
  if (promptLogprobs !== undefined) {
    const positions = prompts.reduce((sum, { length }) => sum + length, 0);
    requireWithin(n * positions * (promptLogprobs + 1), LIMITS.promptLogprobs, 'entries', 'prompt_logprobs');
  }
  const modelStops = fields.ignore_eos ? [] : context.tokenizer.vocabulary.data.endTokens;
  const shared: Omit<GenerationRequest, 'prompt' | 'maxTokens' | 'minTokens'> = {
    n,
    stopTokens: [...new Set([...modelStops, ...stopIds])],
    sampling: { ...(await samplingOf(fields, context)), seed: input.seed },
    logprobs: input.logprobs ?? (logprobTokens.length > 0 ? 0 : undefined),
    logprobTokenIds: logprobTokens.length > 0 ? logprobTokens : undefined,
    promptLogprobs,
    priority: fields.priority,
    cacheSalt: fields.cache_salt,
  };
  const shape = { ...(input.shape ?? PLAIN_TEXT), budget: budgetOf(fields, context) };
  const requests: GenerationRequest[] = [];
  const constraints = new Map<string | undefined, ConstraintDescription | undefined>();
  for (const prompt of prompts) {
    const lengths = lengthsOf(input, prompt.length, context);
    // Prompts' constraints differ only in this, and those that are one object are compiled once.
    const constraint = await constraintOf({ ...input, shape }, prompt, context);
    const thinking = constraint?.shape.thinking;
    if (!constraints.has(thinking)) constraints.set(thinking, constraint);
    requests.push({ ...shared, prompt, ...lengths, constraint: constraints.get(thinking) });
  }
  return {
    requests,
    stopStrings: stopStringsOf(fields),
    keepStop: fields.include_stop_str_in_output ?? false,
    showControlTokens: fields.skip_special_tokens === false,
    shape,
    hasGrammar: input.grammar !== undefined,
    schemas: input.schemas,
    interval: fields.stream_interval ?? context.settings.streamInterval,
  };
}
