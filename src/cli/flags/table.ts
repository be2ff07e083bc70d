// Every flag of `octavo serve` that has an effect. Parsing, config files and the help all come from this table.
import { ALL_REDUCE_CHOICES } from '../../addon/types.js';
import { TOOL_FORMATS, type ToolFormatName } from '../../text/parsers/formats.js';
import * as kinds from './kinds.js';

export interface Flag<T = unknown> {
  readonly kind: kinds.Kind<T>;
  readonly help: string;
  readonly aliases: readonly string[];
}

export const flag = <T>(kind: kinds.Kind<T>, help: string, ...aliases: string[]): Flag<T> => ({ kind, help, aliases });
const { choice, integer, json, list, seconds, size, text, toggle } = kinds;

const MODEL = {
  model: flag(text('PATH'), 'The model, in place of MODEL'),
  revision: flag(text('REV'), "A hub model's branch, tag or commit (default: main)"),
  'download-dir': flag(text('FOLDER'), 'Where hub models are kept (default: the Hugging Face cache)'),
  config: flag(text('FILE'), 'A YAML or JSON file of flags; the command line beats it'),
  'served-model-name': flag(list('NAME'), 'Names that requests may use; replies use the first (default: MODEL)'),
  'tensor-parallel-size': flag(integer(1, 16), 'Ranks, each a process with its own GPU (default: 1)', 'tp'),
  device: flag(choice(['auto', 'cuda', 'cpu'], { gpu: 'cuda' }), 'Where the model runs (default: auto)'),
  devices: flag(kinds.indices, 'The GPU of each rank (default: the first ones)'),
  dtype: flag(
    choice(['auto', 'float16', 'bfloat16', 'float32', 'int8'], { half: 'float16', float: 'float32' }),
    'The type of activations in products (default: auto)',
  ),
  threads: flag(integer(1, 1024), 'CPU threads for each rank'),
  'max-model-len': flag(kinds.sizeOrAuto, "Prompt plus output, in tokens (default: the model's, or what fits)"),
  'enforce-eager': flag(toggle, 'Launch kernels one by one, without CUDA graphs'),
  'all-reduce': flag(choice(ALL_REDUCE_CHOICES), 'How GPUs exchange data (default: auto, by a test at the start)'),
  'enable-dbo': flag(toggle, 'Run long prefill steps in halves, whose all-reduces overlap compute (default: on)'),
  'dbo-prefill-token-threshold': flag(integer(2), 'Tokens in a step from which it is halved (default: 1024)'),
  'weight-prefetch-mib': flag(integer(0, 1024), 'Weights fetched into the L2 cache during an all-reduce (default: 14)'),
};

const SCHEDULING = {
  'gpu-memory-utilization': flag(kinds.share, "The share of each GPU's memory to use"),
  'kv-cache-dtype': flag(
    choice(['auto', 'float16', 'fp8'], { half: 'float16', bfloat16: 'float16', fp8_e4m3: 'fp8', fp8_ds_mla: 'fp8' }),
    "The cache's type; fp8 (E3M4) holds 1.8 times the tokens, less exactly (default: auto, which is float16)",
  ),
  'kv-cache-memory-bytes': flag(size, "The cache's size on each rank"),
  'num-gpu-blocks-override': flag(integer(1), "The cache's size in pages"),
  'block-size': flag(integer(1), 'Tokens in a cache page'),
  'max-num-seqs': flag(integer(1), 'Sequences in a step'),
  'max-num-batched-tokens': flag(size, 'Tokens in a step'),
  'max-num-queued-seqs': flag(integer(1), 'Waiting sequences past which a request gets 429'),
  'enable-prefix-caching': flag(toggle, 'Reuse the cache of prompts that start alike (default: on)'),
  'speculative-config': flag(json, 'Drafts: method mtp, ngram or none (default: mtp if the model has the block)', 'sc'),
  'scheduling-policy': flag(choice(['fcfs', 'priority']), "Whether a request's priority counts (default: priority)"),
  'step-timeout': flag(integer(1, 604_800), 'Seconds that one step may take before the workers count as failed'),
  'max-restarts': flag(integer(0), 'Restarts in a row of failed workers before the server exits (default: 10)'),
  'shutdown-timeout': flag(seconds, 'How long open requests may go on after SIGTERM (default: 25)'),
};

const GENERATION = {
  'generation-config': flag(text('auto|vllm|PATH'), "Sampling defaults: the GGUF's, neutral ones, or a file's"),
  'override-generation-config': flag(json, 'Sampling defaults that beat those'),
  seed: flag(kinds.seed, 'Seeds the requests that bring no seed'),
  'max-logprobs': flag(integer(-1), 'Alternatives that a request may ask for; -1 for any number (default: 20)'),
  'logprobs-mode': flag(
    choice(['raw_logprobs', 'raw_logits', 'processed_logprobs', 'processed_logits']),
    'What logprobs report (default: raw_logprobs)',
  ),
  'return-tokens-as-token-ids': flag(toggle, 'Show tokens in logprobs as token_id:N'),
  'stream-interval': flag(integer(1), 'Tokens in a streamed chunk (default: 1)'),
  'enable-force-include-usage': flag(toggle, 'End every stream with its usage'),
  'enable-prompt-tokens-details': flag(toggle, 'Report cached_tokens in usage (default: on)'),
};

const CHAT = {
  'chat-template': flag(text('FILE|TEXT'), "A Jinja template in place of the model's"),
  'chat-template-content-format': flag(choice(['auto', 'string', 'openai']), 'openai hands the template text parts'),
  'default-chat-template-kwargs': flag(json, "Template variables, under the request's own"),
  'trust-request-chat-template': flag(toggle, 'Let a request bring its own template'),
  'tool-call-parser': flag(
    choice(Object.keys(TOOL_FORMATS) as ToolFormatName[]),
    'The form of tool calls (default: from the template)',
  ),
  'reasoning-parser': flag(
    choice(['glm45', 'deepseek_r1', 'deepseek_v3', 'kimi_k2', 'none'], { glm47: 'glm45', qwen3: 'deepseek_r1' }),
    'none leaves <think> text in the content (default: from the template)',
  ),
};

const HTTP = {
  host: flag(text('HOST'), 'The address to listen on (default: 127.0.0.1)'),
  port: flag(integer(0, 65_535), 'The port; 0 picks a free one (default: 8000)'),
  uds: flag(text('PATH'), 'A Unix socket, in place of host and port'),
  'root-path': flag(text('PREFIX'), 'The prefix under which a proxy serves the routes'),
  'api-key': flag(list('KEY'), 'Keys that requests must bring (default: OCTAVO_API_KEY or VLLM_API_KEY)'),
  'ssl-keyfile': flag(text('FILE'), "TLS: the server's private key"),
  'ssl-certfile': flag(text('FILE'), "TLS: the server's certificate"),
  'ssl-ca-certs': flag(text('FILE'), 'TLS: further certificates of its chain'),
  'allowed-origins': flag(list('ORIGIN'), 'CORS: the origins that browsers may call from, or *'),
  'allowed-methods': flag(list('METHOD'), 'CORS: the methods (default: GET and POST)'),
  'allowed-headers': flag(list('HEADER'), 'CORS: the headers (default: any)'),
  'allow-credentials': flag(toggle, 'CORS: allow credentials'),
  'sse-keep-alive-interval': flag(seconds, 'Seconds between keep-alives on an idle stream (default: 0, none)'),
  'enable-request-id-headers': flag(toggle, 'Send X-Request-Id with each reply'),
};

const LOGGING = {
  'log-level': flag(
    choice(['debug', 'info', 'warn', 'error'], { trace: 'debug', warning: 'warn', critical: 'error' }),
    'The least severe lines to log (default: info)',
    'uvicorn-log-level',
  ),
  'log-format': flag(choice(['auto', 'pretty', 'json']), 'auto is pretty on a terminal and JSON elsewhere'),
  'enable-log-requests': flag(toggle, "Log each generation's sizes and sampling settings, never its text"),
  'disable-log-stats': flag(toggle, 'Log no line of throughput, queue and cache every 10 s'),
  'enable-per-request-metrics': flag(toggle, "Add a request's timings to its reply, as metrics"),
  'otlp-traces-endpoint': flag(text('URL'), 'The OpenTelemetry collector that gets a span for each request'),
  'profiler-config': flag(json, 'Turns on /start_profile and /stop_profile, which write a trace to torch_profiler_dir'),
  'disable-uvicorn-access-log': flag(toggle, 'Log no line for each request', 'disable-access-log'),
};

export const FLAG_GROUPS: Readonly<Record<string, Readonly<Record<string, Flag>>>> = {
  Model: MODEL,
  'Cache and scheduling': SCHEDULING,
  Generation: GENERATION,
  Chat: CHAT,
  HTTP,
  Logging: LOGGING,
};

export const FLAGS = { ...MODEL, ...SCHEDULING, ...GENERATION, ...CHAT, ...HTTP, ...LOGGING };

/** The flags that were given. */
export type Flags = { readonly [Name in keyof typeof FLAGS]?: (typeof FLAGS)[Name] extends Flag<infer T> ? T : never };
