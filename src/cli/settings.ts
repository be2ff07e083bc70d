// From flags to the settings of each layer.
import { createSecureContext } from 'node:tls';
import type { HttpSettings, ServingSettings } from '../api/settings.js';
import type { EngineOptions } from '../engine/types.js';
import { messageOf, UserError } from '../errors.js';
import type { Metadata } from '../gguf/metadata.js';
import type { ConstraintSettings } from '../text/grammar/constraints.js';
import { COMPILE_SECONDS } from '../text/grammar/grammar.js';
import { writeJson } from '../text/json/write.js';
import type { VocabularyData } from '../text/vocabulary.js';
import { readTextFile, readUserFile } from './files.js';
import { profileSettings } from './flags/profiler.js';
import { speculationOptions } from './flags/speculation.js';
import type { Flags } from './flags/table.js';
import { DEMO_PATH } from './model-path.js';
import { samplingDefaults } from './sampling-defaults.js';

export const DEMO_NAME = 'demo';

export function engineOptions(flags: Flags, modelPath: string, vocabulary?: VocabularyData): EngineOptions {
  const length = flags['max-model-len'];
  const settings: ConstraintSettings | undefined = vocabulary && {
    vocabulary: { ...vocabulary, merges: [] },
    compileSeconds: COMPILE_SECONDS,
  };
  return {
    modelPath,
    ranks: flags['tensor-parallel-size'] ?? flags.devices?.length ?? 1,
    device: flags.device ?? 'auto',
    cpuMayStandIn: modelPath === DEMO_PATH,
    gpus: flags.devices,
    dtype: flags.dtype ?? 'auto',
    threads: flags.threads,
    maxModelLength: length === 'auto' ? undefined : length,
    maxSequences: flags['max-num-seqs'],
    maxBatchedTokens: flags['max-num-batched-tokens'],
    pageSize: flags['block-size'],
    cacheFormat: flags['kv-cache-dtype'] === 'fp8' ? 'fp8' : 'f16',
    cacheBytes: flags['kv-cache-memory-bytes'],
    cachePages: flags['num-gpu-blocks-override'],
    gpuMemoryUtilization: flags['gpu-memory-utilization'],
    enforceEager: flags['enforce-eager'],
    allReduce: flags['all-reduce'],
    overlap: flags['enable-dbo'],
    overlapRows: flags['dbo-prefill-token-threshold'],
    prefetchMebibytes: flags['weight-prefetch-mib'],
    prefixCaching: flags['enable-prefix-caching'],
    speculation: speculationOptions(flags['speculative-config']),
    schedulingPolicy: flags['scheduling-policy'],
    maxQueuedSequences: flags['max-num-queued-seqs'],
    stepTimeoutSeconds: flags['step-timeout'],
    maxRestarts: flags['max-restarts'],
    logprobsMode: flags['logprobs-mode'],
    profile: profileSettings(flags['profiler-config']),
    seed: flags.seed,
    constraints: settings && { url: new URL('../text/grammar/constraints.js', import.meta.url).href, settings },
  };
}

function chatTemplateOf({ 'chat-template': given }: Flags, metadata: Metadata): string | undefined {
  if (given === undefined) return metadata.string('tokenizer.chat_template', '') || undefined;
  // Jinja drops one newline at the end of a template, and editors add one.
  return /\{[{%]/.test(given) ? given : readTextFile(given, 'the chat template').replace(/\n$/, '');
}

export function servingSettings(flags: Flags, modelPath: string, metadata: Metadata): ServingSettings {
  const [name = flags.model ?? DEMO_NAME, ...otherNames] = flags['served-model-name'] ?? [];
  const reasoning = flags['reasoning-parser'];
  return {
    modelNames: [name, ...otherNames],
    modelPath,
    chatTemplate: chatTemplateOf(flags, metadata),
    templateOptions: {
      toolFormat: flags['tool-call-parser'],
      thinks: reasoning === undefined ? undefined : reasoning !== 'none',
      contentAsParts: flags['chat-template-content-format'] === 'openai',
    },
    templateVariables: writeJson(flags['default-chat-template-kwargs'] ?? {}),
    trustRequestTemplate: flags['trust-request-chat-template'],
    sampling: samplingDefaults(flags, metadata),
    maxLogprobs: flags['max-logprobs'] ?? 20,
    streamInterval: flags['stream-interval'],
    tokensAsIds: flags['return-tokens-as-token-ids'],
    forceUsage: flags['enable-force-include-usage'],
    perRequestMetrics: flags['enable-per-request-metrics'],
    hideCachedTokens: flags['enable-prompt-tokens-details'] === false,
  };
}

function tlsOf({
  'ssl-keyfile': keyPath,
  'ssl-certfile': certPath,
  'ssl-ca-certs': caPath,
}: Flags): HttpSettings['tls'] {
  if (!keyPath && !certPath && !caPath) return undefined;
  if (!certPath) throw new UserError('TLS needs --ssl-certfile');
  const tls = {
    cert: readUserFile(certPath, 'the TLS certificate'),
    // One file may hold both.
    key: readUserFile(keyPath ?? certPath, 'the TLS key'),
    ca: caPath ? readUserFile(caPath, 'the TLS chain') : undefined,
  };
  try {
    createSecureContext(tls);
  } catch (error) {
    throw new UserError(`--ssl-keyfile and --ssl-certfile are not a key and its certificate: ${messageOf(error)}`);
  }
  return tls;
}

export function httpSettings(flags: Flags, environment: NodeJS.ProcessEnv): HttpSettings {
  const origins = flags['allowed-origins'];
  const key = (environment.OCTAVO_API_KEY || environment.VLLM_API_KEY)?.trim();
  return {
    apiKeys: flags['api-key'] ?? (key ? [key] : undefined),
    tls: tlsOf(flags),
    cors: origins && {
      origins,
      methods: flags['allowed-methods'],
      headers: flags['allowed-headers'],
      credentials: flags['allow-credentials'] ?? false,
    },
    rootPath: flags['root-path']?.replace(/^\/*/, '/').replace(/\/+$/, ''),
    keepAliveSeconds: flags['sse-keep-alive-interval'],
    requestIdHeaders: flags['enable-request-id-headers'],
    accessLog: !flags['disable-uvicorn-access-log'],
    logRequests: flags['enable-log-requests'],
  };
}
