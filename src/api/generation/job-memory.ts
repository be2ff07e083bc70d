// What a job costs the memory budget. The sizes are those of V8's objects, rounded up.
import { LOGPROB_BYTES } from '../../engine/requests/logprob-list.js';
import type { GenerationRequest } from '../../engine/types.js';
import { PROMPT_TOKEN_BYTES } from '../memory-budget.js';
import type { Job } from './job.js';

/** Its parser, and its state in the engine. */
const CHOICE_BYTES: number = 8 << 10;
/** An output token's id, and its text in the parser and in the reply. */
export const OUTPUT_TOKEN_BYTES = 96;
/** An item of a list, such as `logit_bias`, on both threads. */
const LIST_ITEM_BYTES = 96;

const positionBytes = (alternatives: number | undefined): number =>
  alternatives === undefined ? 0 : LOGPROB_BYTES * (alternatives + 3);

export function logprobBytesPerToken({ requests }: Job): number {
  const { logprobs, logprobTokenIds = [] } = requests[0] as GenerationRequest;
  return positionBytes(logprobs === undefined ? undefined : logprobs + logprobTokenIds.length);
}

/** What a job holds before its first token. */
export function startingBytes({ requests }: Job): number {
  const { sampling, promptLogprobs } = requests[0] as GenerationRequest;
  const items = (sampling.logitBias?.size ?? 0) + (sampling.allowedTokens?.length ?? 0);
  const tokenBytes = PROMPT_TOKEN_BYTES + positionBytes(promptLogprobs);
  return requests.reduce(
    (sum, { prompt, n }) => sum + prompt.length * tokenBytes + n * CHOICE_BYTES,
    items * LIST_ITEM_BYTES,
  );
}

/** What a reply that is held whole is sure to take. */
export function minReplyBytes(job: Job): number {
  const tokens = job.requests.reduce(
    (sum, { n, stopTokens, minTokens, maxTokens }) =>
      sum + n * (stopTokens.length + job.stopStrings.length > 0 ? minTokens : maxTokens),
    0,
  );
  return tokens * (OUTPUT_TOKEN_BYTES + logprobBytesPerToken(job));
}
