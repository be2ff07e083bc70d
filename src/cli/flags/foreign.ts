// vLLM's flags that Octavo has no use for, so that a copied command either runs or says exactly why it cannot.
import { UserError } from '../../errors.js';
import { type Flag, optional } from '../../flags/flag.js';
import { anything, list, toggle } from '../../flags/kinds.js';

export interface ForeignFlag extends Flag {
  /** The values that ask for nothing; any other is refused. Absent: every value is harmless. */
  readonly harmless?: readonly string[] | undefined;
}

/** Names with spaces between them. One may be followed by `,alias`, and among those that are refused by `=harmless|values`. */
type Names = Partial<Record<'switches' | 'values' | 'lists', string>>;

const KINDS = { switches: toggle, values: anything, lists: list('WORD') };

function entriesOf(reason: string, names: Names, isRefused: boolean): [string, ForeignFlag][] {
  return Object.entries(names).flatMap(([shape, words]) =>
    words.split(/\s+/).map((word): [string, ForeignFlag] => {
      const [spellings = '', values] = word.split('=');
      const [name = '', ...aliases] = spellings.split(',');
      const harmless = values?.split('|') ?? (shape === 'switches' ? ['false'] : []);
      const flag = optional<unknown>(KINDS[shape as keyof Names], 'none', reason, ...aliases);
      return [name, { ...flag, harmless: isRefused ? harmless : undefined }];
    }),
  );
}

const ignored = (reason: string, names: Names): [string, ForeignFlag][] => entriesOf(reason, names, false);
const refused = (reason: string, names: Names): [string, ForeignFlag][] => entriesOf(reason, names, true);

/** By their own spelling. Each `help` is the reason, and follows a colon. A few are those of forks for the RTX PRO 6000. */
export const FOREIGN_FLAGS: Readonly<Record<string, ForeignFlag>> = Object.fromEntries([
  ...ignored('the GGUF holds the tokenizer, the configuration and the weight types', {
    values: `tokenizer tokenizer-mode tokenizer-revision code-revision hf-config-path config-format quantization,q
      quantization-config load-format model-loader-extra-config model-impl safetensors-load-strategy
      safetensors-prefetch-num-threads safetensors-prefetch-block-size pt-load-map-location max-parallel-loading-workers`,
    switches: 'allow-deprecated-quantization use-tqdm-on-load disable-sliding-window',
    lists: 'ignore-patterns',
  }),
  ...ignored('no code is ever loaded from a model', { switches: 'trust-remote-code' }),
  ...ignored('the token is read from HF_TOKEN', { values: 'hf-token' }),
  ...ignored('Octavo has its own kernels and chooses among them', {
    values: `attention-backend attention-config moe-backend linear-backend kernel-config ir-op-priority
      compilation-config,cc optimization-level,O performance-mode max-cudagraph-capture-size max-seq-len-to-capture
      mamba-backend mamba-config mamba-ssu-algorithm gdn-prefill-backend gdn-decode-kernel kda-prefill-backend
      kda-decode-backend override-attention-dtype additional-config jit-monitor-mode`,
    switches: `enable-flashinfer-autotune enable-bf16x3-router-gemm disable-cascade-attn use-fp64-gumbel
      enable-batch-sharded-sampling kv-sharing-fast-prefill enable-cumem-allocator jit-monitor-verbose`,
    lists: 'cudagraph-capture-sizes cuda-graph-sizes',
  }),
  ...ignored('Octavo starts and connects its ranks itself', {
    values: `distributed-executor-backend master-addr master-port distributed-timeout-seconds
      cpu-distributed-timeout-seconds dcp-comm-backend cp-kv-cache-interleave-size dcp-kv-cache-interleave-size
      all2all-backend ubatch-size dbo-decode-token-threshold dp-sync-interval data-parallel-address,dpa
      data-parallel-rpc-port,dpp data-parallel-backend,dpb data-parallel-supervisor-port dp-supervisor-probe-interval-s
      dp-supervisor-probe-timeout-s dp-supervisor-probe-failure-threshold fault-tolerance-config`,
    switches: `disable-custom-all-reduce dcp-q-replicate numa-bind disable-nccl-for-dp-synchronization
      ray-workers-use-nsight enable-fault-tolerance enable-nccl-comm-suspend fail-on-environ-validation`,
    lists: 'numa-bind-nodes numa-bind-cpus',
  }),
  ...ignored('experts are always partitioned among the ranks', {
    switches: 'enable-expert-parallel,ep enable-eplb enable-ep-weight-filter',
    values: 'eplb-config expert-placement-strategy',
  }),
  ...ignored('--cpu-offload-gb moves routed experts, and chooses them by the traffic', {
    values: 'offload-backend offload-num-in-group offload-prefetch-step',
    lists: 'cpu-offload-params offload-params',
  }),
  ...ignored('a preempted request comes back from the host memory of --kv-offloading-size', {
    values: 'swap-space preemption-mode',
  }),
  ...ignored('Octavo shares a step between prompts and streams itself, within --max-num-batched-tokens', {
    values: `max-num-scheduled-tokens long-prefill-token-threshold max-num-partial-prefills max-long-partial-prefills
      prefill-schedule-interval prefill-compute-share prefill-compute-half-life prefill-policy max-parallel-prefills
      decode-refill-target max-num-prefill-tokens-per-step fairness-engine watermark num-scheduler-steps
      num-lookahead-slots`,
    switches: 'scheduler-reserve-full-isl',
  }),
  ...ignored('recurrent state is float32, and Octavo places its snapshots itself', {
    values: `mamba-cache-mode mamba-cache-dtype mamba-ssm-cache-dtype mamba-block-size mamba-cache-philox-rounds
      prefix-match-unit prefix-cache-retention-interval recurrent-checkpoint-policy replayssm-buffer-len`,
    switches: 'enable-mamba-cache-stochastic-rounding use-replayssm disable-hybrid-kv-cache-manager',
  }),
  ...ignored('an FP8 cache has scales of its own for every 128 values', { switches: 'calculate-kv-scales' }),
  ...ignored('one API process prepares large requests on threads', {
    values: 'api-server-count,asc renderer-num-workers',
    switches: 'disable-frontend-multiprocessing',
  }),
  ...ignored('this is always on', {
    switches: `async-scheduling enable-auto-tool-choice enable-tokenizer-info-endpoint enable-chunked-prefill
      enable-server-load-tracking enable-reasoning log-error-stack`,
  }),
  ...ignored('prefixes are matched by their tokens', { values: 'prefix-caching-hash-algo' }),
  ...ignored('structured output always uses llguidance', {
    values: 'structured-outputs-config guided-decoding-backend',
  }),
  ...ignored('the markers of reasoning come from the chat template', { values: 'reasoning-config' }),
  ...ignored('prompts and replies are never logged', {
    switches: 'disable-log-requests enable-log-outputs enable-log-deltas',
    values: 'max-log-len',
  }),
  ...ignored('Octavo has its own log, metrics and profiler', {
    switches: `aggregate-engine-logging kv-cache-metrics cudagraph-metrics enable-layerwise-nvtx-tracing
      enable-mfu-metrics enable-logging-iteration-details`,
    values: `log-config-file disable-access-log-for-endpoints show-hidden-metrics-for-version kv-cache-metrics-sample
      per-request-spec-decode-metrics fingerprint-mode fingerprint-value`,
    lists: 'collect-detailed-traces',
  }),
  ...ignored("Octavo's HTTP server has limits of its own, and no documentation pages", {
    values: 'h11-max-incomplete-event-size h11-max-header-count',
    switches: 'disable-fastapi-docs enable-offline-docs',
  }),
  ...ignored('the served models read and write only text', {
    values: `limit-mm-per-prompt media-io-kwargs allowed-local-media-path mm-processor-kwargs mm-processor-cache-gb
      mm-processor-cache-type mm-processor-device mm-hasher-algorithm mm-shm-cache-max-object-size-mb mm-encoder-tp-mode
      mm-encoder-attn-backend mm-encoder-attn-dtype mm-encoder-fp8-scale-path mm-encoder-fp8-scale-save-path
      mm-encoder-fp8-scale-save-margin mm-tensor-ipc mm-ipc-gpu-memory-gb video-pruning-rate video-pruning-method
      ec-manager-config pooler-config diffusion-config cohere-format`,
    switches: `language-model-only interleave-mm-strings skip-mm-profiling mm-device-do-normalize
      disable-chunked-mm-input disable-mm-preprocessor-cache enable-flash-late-interaction cohere-is-reasoning-model`,
    lists: 'allowed-media-domains',
  }),
  ...ignored('it sizes LoRA, which is not served', {
    values: 'max-loras max-lora-rank max-cpu-loras lora-dtype',
    switches: `fully-sharded-loras specialize-active-lora enable-tower-connector-lora enable-mixed-moe-lora-format
      enable-moe-shared-loras`,
    lists: 'lora-target-modules',
  }),

  ...refused('a model is served on one machine, with no pipeline: use --tp', {
    values: `pipeline-parallel-size,pp=1 prefill-context-parallel-size,pcp=1 nnodes=1 node-rank=0
      data-parallel-rank,dpn data-parallel-start-rank,dpr=0 data-parallel-size-local,dpl`,
    switches: `headless data-parallel-hybrid-lb,dph data-parallel-external-lb,dpe
      data-parallel-multi-port-external-lb,dpm enable-elastic-ep`,
  }),
  ...refused('Octavo has its own tiers', { values: 'kv-offloading-backend=native' }),
  ...refused('the cache is not shared with other servers', { values: 'kv-transfer-config ec-transfer-config' }),
  ...refused('one type serves the whole cache', { lists: 'kv-cache-dtype-skip-layers' }),
  ...refused('use --cpu-offload-gb', { values: 'offload-group-size=0' }),
  ...refused('use --max-num-queued-seqs', { values: 'max-num-queued-tokens' }),
  ...refused('drafts come from mtp or ngram', { values: 'spec-model speculative-model' }),
  ...refused('LoRA adapters are not served', {
    switches: 'enable-lora',
    lists: 'lora-modules',
    values: 'default-mm-loras',
  }),
  ...refused("the GGUF's configuration cannot be overridden", {
    values: 'rope-scaling rope-theta model-class-overrides',
  }),
  ...refused('the weights stay loaded until the server stops', {
    switches: 'enable-sleep-mode',
    values: 'weight-transfer-config',
  }),
  ...refused("Python's plug-ins cannot be loaded", {
    values: `tool-parser-plugin reasoning-parser-plugin io-processor-plugin middleware scheduler-cls worker-cls=auto
      worker-extension-cls tool-server`,
    lists: 'logits-processors',
  }),
  ...refused("TLS has Node's ciphers and one certificate, and checks no client's", {
    values: 'ssl-cert-reqs=0 ssl-ciphers',
    switches: 'enable-ssl-refresh',
  }),
  ...refused('only text generation over HTTP is served', {
    values: 'runner=auto|generate task=auto|generate convert=auto|none response-role=assistant',
    switches: `grpc tokens-only skip-tokenizer-init enable-prompt-embeds enable-mm-embeds mm-encoder-only
      enable-return-routed-experts return-sampling-mask enable-trace-replay`,
  }),
  ...refused('tools stay in the prompt, so that its cache still serves', {
    switches: 'exclude-tools-when-tool-choice-none',
  }),
]);

/** Throws for a flag that is refused, and otherwise gives the line that says that it has no effect. */
export function judgeForeignFlag(name: string, given: ReadonlyMap<string, unknown>): string {
  const { harmless, help, kind } = FOREIGN_FLAGS[name] as ForeignFlag;
  const value = String(given.get(name));
  const isAllLocal = name === 'data-parallel-size-local' && Number(value) === (given.get('dataParallelSize') ?? 1);
  if (!harmless || isAllLocal || harmless.includes(value.toLowerCase())) return `--${name} has no effect: ${help}`;
  throw new UserError(
    `--${name}${kind === anything && harmless.length > 0 ? ` ${value}` : ''} is not supported: ${help}`,
  );
}
