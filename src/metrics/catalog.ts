import {
  FIRST_TOKEN_SECONDS,
  oneTwoFive,
  REQUEST_SECONDS,
  STEP_SECONDS,
  STEP_TOKENS,
  TOKEN_GAP_SECONDS,
} from './buckets.js';
import type { Labels, Recorder, SeriesSet } from './series.js';

export interface MetricsOptions {
  readonly modelName: string;
  readonly contextLength: number;
  readonly ranks: number;
}

const REASONS = ['stop', 'length', 'abort', 'error'] as const;
export const MEMORY_KINDS = ['weights', 'cache', 'activations', 'graphs'] as const;

/** Every series, under vLLM's name where it has one. */
export function declareSeries(set: SeriesSet, { contextLength, ranks }: MetricsOptions) {
  /** Also under the name that vLLM once used and routers still read. */
  const aliased = (
    make: (name: string, help: string) => Recorder,
    name: string,
    old: string,
    help: string,
  ): Recorder => {
    const recorders = [make(`vllm:${name}`, help), make(`vllm:${old}`, `The former name of vllm:${name}.`)];
    return (value) => {
      for (const record of recorders) record(value);
    };
  };
  const gauge = (name: string, help: string): Recorder => set.gauge(name, help);
  const counter = (name: string, help: string): Recorder => set.counter(name, help);
  const gap = (name: string, help: string): Recorder => set.histogram(name, help, TOKEN_GAP_SECONDS);
  const seconds = (name: string, help: string): Recorder => set.histogram(name, help, REQUEST_SECONDS);
  const tokens = (name: string, help: string): Recorder => set.histogram(name, help, oneTwoFive(contextLength));
  const eachRank: Labels[] = Array.from({ length: ranks }, (_, rank) => ({ rank: String(rank) }));

  return {
    drafts: counter('vllm:spec_decode_num_drafts_total', 'Speculative drafts.'),
    draftTokens: counter('vllm:spec_decode_num_draft_tokens_total', 'Drafted tokens.'),
    acceptedTokens: counter('vllm:spec_decode_num_accepted_tokens_total', 'Drafted tokens that were accepted.'),
    acceptedAt: set.counter(
      'vllm:spec_decode_num_accepted_tokens_per_pos_total',
      'Accepted tokens by place in the draft.',
      [{ position: '0' }],
    ),
    running: gauge('vllm:num_requests_running', 'Requests in the running batch.'),
    waiting: gauge('vllm:num_requests_waiting', 'Requests in the queue.'),
    cacheUsage: aliased(gauge, 'kv_cache_usage_perc', 'gpu_cache_usage_perc', 'Share of the cache in use, 0 to 1.'),
    promptTokens: counter('vllm:prompt_tokens_total', 'Prompt tokens read.'),
    generatedTokens: counter('vllm:generation_tokens_total', 'Tokens generated.'),
    prefixQueries: aliased(
      counter,
      'prefix_cache_queries_total',
      'gpu_prefix_cache_queries_total',
      'Tokens looked up.',
    ),
    prefixHits: aliased(counter, 'prefix_cache_hits_total', 'gpu_prefix_cache_hits_total', 'Tokens found cached.'),
    hitRate: gauge('vllm:gpu_prefix_cache_hit_rate', 'Share of all tokens looked up that were found cached.'),
    preemptions: counter('vllm:num_preemptions_total', 'Running requests sent back to the queue.'),
    nonFiniteOutputs: counter(
      'octavo_non_finite_logits_total',
      'Requests that failed because their logits were not finite.',
    ),
    finished: set.counter(
      'vllm:request_success_total',
      'Finished choices, by reason.',
      REASONS.map((reason) => ({ finished_reason: reason })),
    ),
    firstToken: set.histogram('vllm:time_to_first_token_seconds', 'Arrival to first token.', FIRST_TOKEN_SECONDS),
    interToken: aliased(gap, 'inter_token_latency_seconds', 'time_per_output_token_seconds', 'Gaps between outputs.'),
    perToken: gap('vllm:request_time_per_output_token_seconds', "A request's mean time for a token after its first."),
    total: seconds('vllm:e2e_request_latency_seconds', 'Arrival to last token.'),
    queue: seconds('vllm:request_queue_time_seconds', 'Arrival to first step.'),
    prefill: seconds('vllm:request_prefill_time_seconds', 'First step to first token.'),
    decode: seconds('vllm:request_decode_time_seconds', 'First token to last token.'),
    inference: seconds('vllm:request_inference_time_seconds', 'First step to last token.'),
    requestPrompt: tokens('vllm:request_prompt_tokens', "A request's prompt tokens."),
    requestOutput: tokens('vllm:request_generation_tokens', "A choice's generated tokens."),
    longestOutput: tokens('vllm:request_max_num_generation_tokens', "The tokens of a request's longest choice."),
    maxTokens: tokens('vllm:request_params_max_tokens', "A request's max_tokens."),
    samples: set.histogram('vllm:request_params_n', "A request's n.", oneTwoFive(20)),
    stepTokens: set.histogram('vllm:iteration_tokens_total', 'Tokens in a step.', STEP_TOKENS),
    stepSeconds: set.histogram('octavo_rank_step_seconds', "A rank's time for a step.", STEP_SECONDS, eachRank),
    memory: set.gauge(
      'octavo_rank_memory_bytes',
      'Device memory that a rank holds, by use.',
      eachRank.flatMap((rank) => MEMORY_KINDS.map((kind) => ({ ...rank, kind }))),
    ),
    restarts: counter('octavo_worker_restarts_total', 'Times that the workers were started again after a failure.'),
    ready: gauge('octavo_engine_ready', '1 when /health answers 200, else 0.'),
  };
}
