// Flags of SGLang and llama-server, with what Octavo takes in their place.

export interface Translation {
  readonly engine: string;
  /** Whether a value follows it. Under `maybe`, one does if the next word is on, off or auto. */
  readonly value: 'always' | 'never' | 'maybe';
  /** Octavo's words, or why there are none. */
  to(value: string): readonly string[] | string;
}

type Rule = Omit<Translation, 'engine'>;

const becomes = (to: Translation['to']): Rule => ({ value: 'always', to });
const renamed = (name: string): Rule => becomes((value) => [`--${name}`, value]);
const switched = (...words: string[]): Rule => ({ value: 'never', to: () => words });
const sampling = (key: string): Rule => renamed(`override-generation-config.${key}`);
const needless = (value: Rule['value'], why: string): Rule => ({ value, to: () => why });

const BY_ITSELF = 'Octavo chooses this itself';
const ALWAYS_ON = 'this is always on';
const NO_DRAFT_MODEL = 'drafts come from mtp or ngram';

function speculation(method: string): readonly string[] | string {
  if (/ngram/i.test(method)) return ['--speculative-config.method', 'ngram'];
  // With no draft model, SGLang's EAGLE is the model's own MTP block.
  return /^(eagle|nextn|(draft-)?mtp)$/i.test(method) ? ['--speculative-config.method', 'mtp'] : NO_DRAFT_MODEL;
}

/** Spellings with spaces between them. */
const SGLANG: Readonly<Record<string, Rule>> = {
  'model-path': becomes((path) => [path]),
  'tp-size': renamed('tp'),
  'dp-size': needless('always', "it divides SGLang's --tp; -dcp shards Octavo's cache among as many ranks"),
  'dcp-size': renamed('dcp'),
  'pp-size': needless('always', 'there is no pipeline, so multiply --tp by it'),
  'context-length': renamed('max-model-len'),
  'mem-fraction-static': renamed('gpu-memory-utilization'),
  'max-running-requests': renamed('max-num-seqs'),
  'max-queued-requests': renamed('max-num-queued-seqs'),
  'chunked-prefill-size': renamed('max-num-batched-tokens'),
  'page-size': renamed('block-size'),
  'random-seed': renamed('seed'),
  'watchdog-timeout': renamed('step-timeout'),
  'json-model-override-args': renamed('hf-overrides'),
  'hicache-size': renamed('kv-offloading-size'),
  'speculative-algorithm': becomes(speculation),
  'speculative-num-steps': renamed('speculative-config.num_speculative_tokens'),
  'disable-radix-cache': switched('--no-enable-prefix-caching'),
  'disable-cuda-graph': switched('--enforce-eager'),
  'log-requests': switched('--enable-log-requests'),
  'speculative-draft-model-path': needless('always', NO_DRAFT_MODEL),
  'enable-metrics enable-cache-report enable-hierarchical-cache enable-mixed-chunk': needless('never', ALWAYS_ON),
  'enable-dp-attention': needless('never', '-dcp shards the cache'),
  'enable-dp-lm-head enable-torch-compile enable-flashinfer-allreduce-fusion disable-shared-experts-fusion enable-p2p-check sleep-on-idle':
    needless('never', BY_ITSELF),
  'ep-size speculative-eagle-topk speculative-num-draft-tokens cuda-graph-max-bs max-prefill-tokens max-total-tokens schedule-policy schedule-conservativeness moe-runner-backend moe-a2a-backend fp4-gemm-backend fp8-gemm-backend nsa-prefill-backend nsa-decode-backend dsa-prefill-backend dsa-decode-backend sampling-backend grammar-backend load-balance-method hicache-ratio hicache-io-backend hicache-mem-layout hicache-write-policy':
    needless('always', BY_ITSELF),
};

const LLAMA_SERVER: Readonly<Record<string, Rule>> = {
  'm hf hf-repo': becomes((model) => [model]),
  'a alias': renamed('served-model-name'),
  'c ctx-size': becomes((size) => ['--max-model-len', size === '0' ? 'auto' : size]),
  'np parallel': renamed('max-num-seqs'),
  'ub ubatch': renamed('max-num-batched-tokens'),
  t: renamed('threads'),
  s: renamed('seed'),
  'ts tensor-split': becomes((shares) => ['--tp', String(shares.split(/[,/]/).filter(Number).length)]),
  'ngl n-gpu-layers gpu-layers': becomes((layers) =>
    layers === '0' ? ['--device', 'cpu'] : 'all layers run on the GPUs, and --cpu-offload-gb moves experts off them',
  ),
  cmoe: switched('--cpu-moe'),
  ncmoe: renamed('n-cpu-moe'),
  'ot override-tensor': needless('always', '--cpu-moe and --cpu-offload-gb move experts to host memory'),
  'ctk cache-type-k': becomes((type) => ['--kv-cache-dtype', /^b?f(16|32)$/.test(type) ? 'auto' : 'fp8']),
  'ctv cache-type-v': needless('always', '--kv-cache-dtype covers keys and values'),
  'cram cache-ram': becomes((mib) =>
    Number(mib) >= 0 ? ['--kv-offloading-size', String(Number(mib) / 1024)] : BY_ITSELF,
  ),
  'temp temperature': sampling('temperature'),
  'top-p': sampling('top_p'),
  'top-k': sampling('top_k'),
  'min-p': sampling('min_p'),
  'repeat-penalty': sampling('repetition_penalty'),
  'presence-penalty': sampling('presence_penalty'),
  'frequency-penalty': sampling('frequency_penalty'),
  'n n-predict predict': becomes((count) =>
    Number(count) > 0 ? sampling('max_new_tokens').to(count) : 'there is no cap by default',
  ),
  'reasoning-budget': becomes((count) =>
    Number(count) >= 0 ? sampling('thinking_token_budget').to(count) : 'there is no cap by default',
  ),
  'reasoning-format': becomes((format) => (format === 'none' ? ['--reasoning-parser', 'none'] : ALWAYS_ON)),
  'chat-template-file': renamed('chat-template'),
  'chat-template-kwargs': renamed('default-chat-template-kwargs'),
  'ssl-key-file': renamed('ssl-keyfile'),
  'ssl-cert-file': renamed('ssl-certfile'),
  'api-prefix': renamed('root-path'),
  'spec-type': becomes(speculation),
  'draft-max spec-draft-n-max': renamed('speculative-config.num_speculative_tokens'),
  'md model-draft': needless('always', NO_DRAFT_MODEL),
  'fa flash-attn': needless('maybe', ALWAYS_ON),
  'jinja metrics cb cont-batching kvu kv-unified': needless('never', ALWAYS_ON),
  fit: needless('maybe', BY_ITSELF),
  'mlock no-mmap no-warmup no-webui no-context-shift': needless('never', BY_ITSELF),
  'b batch-size tb threads-batch threads-http sm split-mode mg main-gpu numa cache-reuse': needless(
    'always',
    BY_ITSELF,
  ),
};

const of = (engine: string, rules: Readonly<Record<string, Rule>>): [string, Translation][] =>
  Object.entries(rules).flatMap(([names, rule]) =>
    names.split(' ').map((name): [string, Translation] => [name, { engine, ...rule }]),
  );

export const TRANSLATIONS: ReadonlyMap<string, Translation> = new Map([
  ...of('SGLang', SGLANG),
  ...of('llama-server', LLAMA_SERVER),
]);
