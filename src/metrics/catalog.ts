import { Counter, Gauge, Histogram, type Registry } from 'prom-client';

// vLLM's bucket bounds, which its dashboards and routers expect.
const FIRST_TOKEN_SECONDS = [
  0.001, 0.005, 0.01, 0.02, 0.04, 0.06, 0.08, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10, 20, 40, 80, 160, 640, 2560,
];
const TOKEN_GAP_SECONDS = [
  0.01, 0.025, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.75, 1, 2.5, 5, 7.5, 10, 20, 40, 80,
];
const REQUEST_SECONDS = [0.3, 0.5, 0.8, 1, 1.5, 2, 2.5, 5, 10, 15, 20, 30, 40, 50, 60, 120, 240, 480, 960, 1920, 7680];
const STEP_TOKENS = [1, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096, 8192, 16384];

/** Octavo's own: fine enough to tell a 5 ms step from a 7 ms one. */
const STEP_SECONDS = [0.001, 0.002, 0.004, 0.006, 0.008, 0.01, 0.015, 0.02, 0.03, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10];

/** 1, 2, 5, 10, 20, 50 and so on, up to `limit`. */
function oneTwoFive(limit: number): number[] {
  const decades = Array.from({ length: String(limit).length }, (_, power) => 10 ** power);
  return decades.flatMap((decade) => [decade, 2 * decade, 5 * decade]).filter((bound) => bound <= limit);
}

/** The names that vLLM once used, and that routers still read. */
export const FORMER_NAMES: Readonly<Record<string, string>> = {
  'vllm:kv_cache_usage_perc': 'vllm:gpu_cache_usage_perc',
  'vllm:prefix_cache_queries_total': 'vllm:gpu_prefix_cache_queries_total',
  'vllm:prefix_cache_hits_total': 'vllm:gpu_prefix_cache_hits_total',
  'vllm:inter_token_latency_seconds': 'vllm:time_per_output_token_seconds',
};

/** Every metric, under vLLM's name where it has one. */
export function declareSeries(registry: Registry, contextLength: number) {
  const registers = [registry];
  const gauge = (name: string, help: string, ...labelNames: string[]): Gauge =>
    new Gauge({ name, help, labelNames, registers });
  const counter = (name: string, help: string, ...labelNames: string[]): Counter =>
    new Counter({ name, help, labelNames, registers });
  const histogram = (name: string, help: string, buckets: number[], ...labelNames: string[]): Histogram =>
    new Histogram({ name, help, buckets, labelNames, registers });
  const gap = (name: string, help: string): Histogram => histogram(name, help, TOKEN_GAP_SECONDS);
  const seconds = (name: string, help: string): Histogram => histogram(name, help, REQUEST_SECONDS);
  const tokens = (name: string, help: string): Histogram => histogram(name, help, oneTwoFive(contextLength));

  return {
    drafts: counter('vllm:spec_decode_num_drafts_total', 'Speculative drafts.'),
    draftTokens: counter('vllm:spec_decode_num_draft_tokens_total', 'Drafted tokens.'),
    acceptedTokens: counter('vllm:spec_decode_num_accepted_tokens_total', 'Drafted tokens that were accepted.'),
    acceptedAt: counter(
      'vllm:spec_decode_num_accepted_tokens_per_pos_total',
      'Accepted tokens by place in the draft.',
      'position',
    ),
    running: gauge('vllm:num_requests_running', 'Requests in the running batch.'),
    waiting: gauge('vllm:num_requests_waiting', 'Requests in the queue.'),
    cacheUsage: gauge('vllm:kv_cache_usage_perc', 'Share of the cache in use, 0 to 1.'),
    promptTokens: counter('vllm:prompt_tokens_total', 'Prompt tokens read.'),
    generatedTokens: counter('vllm:generation_tokens_total', 'Tokens generated.'),
    prefixQueries: counter('vllm:prefix_cache_queries_total', 'Tokens looked up.'),
    prefixHits: counter('vllm:prefix_cache_hits_total', 'Tokens found cached.'),
    hitRate: gauge('vllm:gpu_prefix_cache_hit_rate', 'Share of all tokens looked up that were found cached.'),
    hostTokens: counter('octavo_kv_offload_host_tokens_total', 'Tokens restored from host memory.'),
    diskTokens: counter('octavo_kv_offload_disk_tokens_total', 'Tokens restored from disk.'),
    offloadFailures: counter('octavo_kv_offload_failures_total', 'Blocks that could not be stored or restored.'),
    expertChoices: counter('octavo_expert_choices_total', 'Choices of a routed expert, where some are offloaded.'),
    expertMisses: counter('octavo_expert_misses_total', 'Those of them that were read from host memory.'),
    expertSwaps: counter('octavo_expert_swaps_total', 'Experts that took the place of another on the GPU.'),
    hostUsage: gauge('octavo_kv_offload_host_usage_perc', 'Share of the host tier that is filled, 0 to 1.'),
    diskUsage: gauge('octavo_kv_offload_disk_usage_perc', 'Share of the disk tier that is filled, 0 to 1.'),
    preemptions: counter('vllm:num_preemptions_total', 'Running requests sent back to the queue.'),
    nonFiniteOutputs: counter(
      'octavo_non_finite_logits_total',
      'Requests that failed because their logits were not finite.',
    ),
    finished: counter('vllm:request_success_total', 'Finished choices, by reason.', 'finished_reason'),
    firstToken: histogram('vllm:time_to_first_token_seconds', 'Arrival to first token.', FIRST_TOKEN_SECONDS),
    interToken: gap('vllm:inter_token_latency_seconds', 'Gaps between outputs.'),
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
    samples: histogram('vllm:request_params_n', "A request's n.", oneTwoFive(20)),
    stepTokens: histogram('vllm:iteration_tokens_total', 'Tokens in a step.', STEP_TOKENS),
    stepSeconds: histogram('octavo_rank_step_seconds', "A rank's time for a step.", STEP_SECONDS, 'rank'),
    memory: gauge('octavo_rank_memory_bytes', 'Device memory that a rank holds, by use.', 'rank', 'kind'),
    restarts: counter('octavo_worker_restarts_total', 'Times that the workers were started again after a failure.'),
    ready: gauge('octavo_engine_ready', '1 when /health answers 200, else 0.'),
    cacheInfo: gauge(
      'vllm:cache_config_info',
      "The cache's page size and page count, as labels.",
      'block_size',
      'num_gpu_blocks',
    ),
  };
}
