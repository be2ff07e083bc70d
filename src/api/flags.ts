// The flags of `octavo serve` that concern requests and HTTP.
import { flag, off, on, optional } from '../flags/flag.js';
import { choice, integer, jsonObject, list, seconds, text } from '../flags/kinds.js';
import { TOOL_FORMATS, type ToolFormatName } from '../text/parsers/formats.js';

export const SAMPLING_FLAGS = {
  generationConfig: flag(
    text('auto|vllm|PATH'),
    'auto',
    "Sampling defaults. `auto` reads the GGUF's `general.sampling` keys, `vllm` is neutral, and a path is a `generation_config.json` or its folder",
  ),
  overrideGenerationConfig: optional(
    jsonObject,
    'none',
    'Defaults that beat those: `temperature`, `top_p`, `top_k`, `min_p`, the three penalties, and two caps on every request, `max_new_tokens` and `thinking_token_budget`',
  ),
};

export const TEMPLATE_FLAGS = {
  chatTemplate: optional(text('FILE|TEXT'), "the GGUF's", "A Jinja file, or the template's text"),
  chatTemplateContentFormat: flag(
    choice(['auto', 'string', 'openai']),
    'auto',
    "`openai` hands the template a list of parts; the others hand it each message's text",
  ),
  defaultChatTemplateKwargs: optional(jsonObject, 'none', "Template variables, under the request's own"),
  toolCallParser: optional(
    choice(Object.keys(TOOL_FORMATS) as ToolFormatName[]),
    'from the template',
    'The form of tool calls',
  ),
  reasoningParser: optional(
    choice(['glm45', 'deepseek_r1', 'deepseek_v3', 'kimi_k2', 'none'], { glm47: 'glm45', qwen3: 'deepseek_r1' }),
    'from the template',
    '`none` leaves `<think>` text in the content; the others all split it off',
  ),
};

export const REQUEST_FLAGS = {
  trustRequestChatTemplate: off('Let a request bring its own `chat_template`'),
  maxLogprobs: flag(integer(-1), 20, 'Alternatives that a request may ask for; -1 for any number'),
  returnTokensAsTokenIds: off('Show tokens in logprobs as `token_id:N`'),
  streamInterval: flag(integer(1), 1, 'Tokens in a streamed chunk'),
  enableForceIncludeUsage: off('Give the running usage in every chunk of every stream, and end it with the total'),
  enablePromptTokensDetails: on('Report `cached_tokens` in usage'),
  enablePerRequestMetrics: off("Add a request's timings to its reply, as `metrics`"),
};

export const HTTP_FLAGS = {
  host: flag(text('HOST'), '127.0.0.1', 'The address to listen on'),
  port: flag(integer(0, 65_535), 8000, 'The port. 0 picks a free one, which the log names'),
  uds: optional(text('PATH'), 'none', 'A Unix socket, in place of host and port'),
  rootPath: optional(text('PREFIX'), 'none', "A proxy's prefix. Routes answer with and without it"),
  apiKey: optional(
    list('KEY'),
    '`OCTAVO_API_KEY`, else `VLLM_API_KEY`',
    'Keys, one of which a request must bring. Prefer the variable, which `ps` does not show',
  ),
  sslKeyfile: optional(text('FILE'), 'none', "TLS: the server's private key, in PEM"),
  sslCertfile: optional(text('FILE'), 'none', "TLS: the server's certificate, in PEM"),
  sslCaCerts: optional(text('FILE'), 'none', 'TLS: the rest of its chain, in PEM'),
  allowedOrigins: optional(list('ORIGIN'), 'none', 'CORS: where browsers may call from, or `*`. Others get 403'),
  allowedMethods: flag(list('METHOD'), ['GET', 'POST'], 'CORS: the methods'),
  allowedHeaders: optional(list('HEADER'), 'any', 'CORS: the headers'),
  allowCredentials: off('CORS: allow credentials'),
  sseKeepAliveInterval: flag(
    seconds,
    0,
    'Between keep-alives on an idle stream. At 0, only `/v1/messages` and `/v1/responses` send them, every 10 s',
  ),
  // With the time that stopping then takes, it fits the 30 s that Kubernetes gives by default.
  shutdownDelay: flag(
    seconds,
    0,
    'How long new requests are still taken after SIGTERM, while `/health` tells a router to send no more',
  ),
  shutdownTimeout: flag(seconds, 25, 'How long open requests may go on after SIGTERM and that delay'),
  enableRequestIdHeaders: off('Send `X-Request-Id` with each reply'),
  enableLogRequests: off("Log each generation's sizes and sampling settings, never its text"),
  disableUvicornAccessLog: off('Log no line for each request', 'disable-access-log'),
};
