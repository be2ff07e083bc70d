import { UserError } from '../../errors.js';
import { MAX_BANNED_TOKENS } from '../planning/step-limits.js';
import type { EngineInfo, GenerationRequest } from '../types.js';

/** Refuses what would take a device out of bounds or never end, and so harm other requests. Lists in `checked` are skipped. */
export function checkRequest(
  request: GenerationRequest,
  { vocabularySize, maxModelLen }: EngineInfo,
  checked: Set<object>,
): void {
  const { prompt, maxTokens, sampling, logprobTokenIds = [] } = request;
  if (prompt.length === 0) throw new UserError('the prompt is empty');
  checkCount('n', request.n, 1);
  checkCount('the number of tokens to generate', maxTokens, 0);
  checkCount('the number of logprobs', request.logprobs ?? 0, 0);
  checkCount('the number of prompt logprobs', request.promptLogprobs ?? 0, 0);
  checkCount('top_k', sampling.topK, 0);
  if (Number.isNaN(request.priority)) throw new UserError('the priority is not a number');
  if (prompt.length + maxTokens > maxModelLen)
    throw new UserError(
      `the prompt's ${prompt.length} tokens and ${maxTokens} more exceed the model length of ${maxModelLen}`,
    );
  if (logprobTokenIds.length > vocabularySize)
    throw new UserError(`${logprobTokenIds.length} tokens to report are more than the vocabulary has`);
  const earlyStops = request.minTokens > 0 ? request.stopTokens.length : 0;
  const banned = (sampling.bannedSequences ?? []).reduce((count, tokens) => count + tokens.length, earlyStops);
  if (banned > MAX_BANNED_TOKENS)
    throw new UserError(`bad_words and min_tokens ban ${banned} tokens in all, and the limit is ${MAX_BANNED_TOKENS}`);

  const checkTokens = <List extends object>(
    list: List | undefined,
    tokensOf: (list: List) => Iterable<number>,
  ): void => {
    if (!list || checked.has(list)) return;
    checked.add(list);
    for (const token of tokensOf(list))
      if (!Number.isInteger(token) || token < 0 || token >= vocabularySize)
        throw new UserError(`token id ${token} is outside the vocabulary of ${vocabularySize}`);
  };
  for (const list of [prompt, logprobTokenIds, request.stopTokens, sampling.allowedTokens])
    checkTokens(list, (ids) => ids);
  checkTokens(sampling.logitBias, (bias) => bias.keys());
  checkTokens(sampling.bannedSequences, (sequences) => sequences.flat());
}

function checkCount(name: string, value: number, min: number): void {
  if (!Number.isInteger(value) || value < min)
    throw new UserError(`${name} must be a whole number of at least ${min}, not ${value}`);
}
