import * as Type from 'typebox/type';
import { Detokenizer } from '../../text/detokenizer.js';
import type { Answer, Endpoint, Exchange } from '../endpoint.js';
import { badRequest } from '../errors.js';
import { buildJob, logprobCount } from '../generation/build-job.js';
import { type Job, textOf, type Update } from '../generation/job.js';
import { checkedFormat } from '../generation/output-format.js';
import { promptTokens } from '../generation/prompt.js';
import { seedOf } from '../generation/sampling.js';
import { jsonPieces, lazily } from '../json-pieces.js';
import { LIMITS, requireWithin } from '../limits.js';
import { integer, textOr, tokenIds } from '../schema.js';
import type { TextContext } from '../text-context.js';
import {
  CommonBody,
  chunkStream,
  NULL_FIELDS,
  type ReplyOptions,
  replyHead,
  replyOptionsOf,
  replyTail,
  withNulls,
} from './common.js';
import { LogprobWriter } from './logprobs.js';
import { formatOf } from './response-format.js';

const DEFAULT_MAX_TOKENS = 16;

const Body = Type.Object({
  prompt: textOr(Type.Union([Type.Integer(), Type.String(), tokenIds()])),
  logprobs: integer({ minimum: -1 }),
  best_of: integer({ minimum: 1, description: 'Only as many as n' }),
  ...CommonBody.properties,
});
type Body = Type.Static<typeof Body>;

interface Plan {
  readonly job: Job;
  readonly options: ReplyOptions;
  /** Each prompt's text, if it is to be echoed. */
  readonly echoes: readonly string[] | undefined;
}

function promptsOf({ prompt }: Body): (string | number[])[] {
  const isId = (item: unknown): boolean => typeof item === 'number';
  const isOne = typeof prompt === 'string' || prompt.every(isId);
  if (!isOne && prompt.some(isId)) throw badRequest('prompt mixes token ids with strings or lists', 'prompt');
  const prompts = (isOne ? [prompt] : prompt) as (string | number[])[];
  requireWithin(prompts.length, LIMITS.prompts, 'prompts', 'prompt');
  if (prompts.some(({ length }) => length === 0)) throw badRequest('the prompt must not be empty', 'prompt');
  return prompts;
}

function echoOf(given: string | number[] | undefined, tokens: number[], body: Body, context: TextContext): string {
  if (typeof given === 'string' && body.truncate_prompt_tokens === undefined) return given;
  // A character that the prompt leaves unfinished comes with the output.
  const detokenizer = new Detokenizer(context.tokenizer.vocabulary);
  return tokens.map((token) => detokenizer.push(token)).join('');
}

async function prepare(body: Body, context: TextContext): Promise<Plan> {
  const options = replyOptionsOf(body, context);
  if (body.max_tokens === 0 && !body.echo) throw badRequest('max_tokens may be 0 only with echo', 'max_tokens');
  if (body.best_of && body.best_of > (body.n ?? 1)) throw badRequest('a best_of above n is not supported', 'best_of');
  const logprobs = logprobCount(body.logprobs, 'logprobs', context);
  const promptCounts = [body.echo ? logprobs : undefined, options.promptLogprobs].filter(
    (count) => count !== undefined,
  );
  const grammar = formatOf(body);
  const answer = checkedFormat(grammar);
  const given = promptsOf(body);
  const truncation = { max_tokens: DEFAULT_MAX_TOKENS, ...body };
  const prompts: number[][] = [];
  let total = 0;
  for (const prompt of given) {
    const tokens = await promptTokens(prompt, body.add_special_tokens ?? true, truncation, context);
    prompts.push(tokens);
    total += tokens.length;
    requireWithin(total, LIMITS.promptTokens, 'tokens or more', 'prompt');
  }
  const job = await buildJob(
    {
      prompts,
      fields: body,
      seed: seedOf(body),
      defaultMaxTokens: DEFAULT_MAX_TOKENS,
      logprobs,
      promptLogprobs: promptCounts.length > 0 ? Math.max(...promptCounts) : undefined,
      schemas: answer && { answer },
      grammar,
      hasRawReasoning: true,
    },
    context,
  );
  const echoes = body.echo ? prompts.map((tokens, at) => echoOf(given[at], tokens, body, context)) : undefined;
  return { job, options, echoes };
}

function choiceOf(update: Update, { job, options, echoes }: Plan, writer: LogprobWriter): object {
  const { choice, prompt, ending } = update;
  const echoed = echoes && prompt;
  const count = job.requests[0]?.logprobs;
  const { promptLogprobs, tokenIds } = options;
  return {
    index: choice,
    text: (echoed ? echoes[echoed.index] : '') + textOf(update.parts, 'content'),
    logprobs: count === undefined ? null : writer.completion(choice, echoed, update.logprobs, count),
    finish_reason: ending?.reason ?? null,
    stop_reason: ending?.stop ?? null,
    token_ids: tokenIds ? update.tokens : undefined,
    prompt_token_ids: tokenIds ? prompt?.tokens : undefined,
    prompt_logprobs: prompt && promptLogprobs !== undefined ? writer.prompt(prompt, promptLogprobs) : undefined,
  };
}

async function respond(plan: Plan, exchange: Exchange): Promise<Answer> {
  const completion = exchange.start(plan.job, !plan.options.stream);
  const head = replyHead('cmpl', 'text_completion', plan.options, exchange);
  const writer = new LogprobWriter(exchange.vocabulary, plan.options.returnTokensAsTokenIds);
  const toChoice = (update: Update): object => choiceOf(update, plan, writer);
  if (plan.options.stream)
    return chunkStream(completion, head, plan, exchange, (update) => [{ choices: [toChoice(update)] }]);
  const choices = lazily(await completion.collect(), (update) => withNulls(toChoice(update)));
  return { json: jsonPieces({ ...head, ...NULL_FIELDS, choices, ...replyTail(completion, exchange) }) };
}

export const completions: Endpoint<typeof Body, Plan> = {
  path: '/v1/completions',
  summary: 'Continue one prompt or several',
  body: Body,
  prepare,
  respond,
};
