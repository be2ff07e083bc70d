// vLLM's flags that Octavo has no use for, so that a copied command either runs or says exactly why it cannot.
import { UserError } from '../../errors.js';
import { type Flag, kebabCase, optional } from '../../flags/flag.js';
import { anything, jsonObject as json, type Kind, list, toggle } from '../../flags/kinds.js';

export interface ForeignFlag extends Flag {
  /** The values that ask for nothing; any other is refused. Absent: every value is harmless. */
  readonly harmless?: readonly string[];
}

const ignored = (kind: Kind<unknown>, help: string, ...aliases: string[]): ForeignFlag =>
  optional(kind, 'none', help, ...aliases);
const refused = (kind: Kind<unknown>, harmless: string[], help: string, ...aliases: string[]): ForeignFlag => ({
  ...ignored(kind, help, ...aliases),
  harmless,
});

const IN_THE_FILE = 'the GGUF holds the tokenizer, the configuration and the weight types';
const OWN_KERNELS = 'Octavo has its own kernels and chooses among them';
const OWN_RANKS = 'Octavo starts and connects its ranks itself';
const ALWAYS_ON = 'this is always on';
const TEXT_ONLY = 'the served models read only text';
const ONE_MACHINE = 'only tensor parallelism on one machine is served: use --tp';
const NO_LORA = 'LoRA adapters are not served';

/** Each `help` is the reason, and follows a colon. */
export const FOREIGN_FLAGS: Readonly<Record<string, ForeignFlag>> = {
  tokenizer: ignored(anything, IN_THE_FILE),
  tokenizerMode: ignored(anything, IN_THE_FILE),
  tokenizerRevision: ignored(anything, IN_THE_FILE),
  hfConfigPath: ignored(anything, IN_THE_FILE),
  configFormat: ignored(anything, IN_THE_FILE),
  quantization: ignored(anything, IN_THE_FILE, 'q'),
  loadFormat: ignored(anything, IN_THE_FILE),
  modelLoaderExtraConfig: ignored(json, IN_THE_FILE),
  trustRemoteCode: ignored(toggle, 'no code is ever loaded from a model'),
  attentionBackend: ignored(anything, OWN_KERNELS),
  attentionConfig: ignored(json, OWN_KERNELS),
  moeBackend: ignored(anything, OWN_KERNELS),
  compilationConfig: ignored(json, OWN_KERNELS, 'cc'),
  optimizationLevel: ignored(anything, OWN_KERNELS, 'O'),
  maxCudagraphCaptureSize: ignored(anything, OWN_KERNELS),
  cudagraphCaptureSizes: ignored(list('N'), OWN_KERNELS),
  maxSeqLenToCapture: ignored(anything, OWN_KERNELS),
  disableCustomAllReduce: ignored(toggle, OWN_RANKS),
  distributedExecutorBackend: ignored(anything, OWN_RANKS),
  enableExpertParallel: ignored(toggle, 'experts are always partitioned among the ranks', 'ep'),
  swapSpace: ignored(anything, 'a preempted request comes back from the host memory of --kv-offloading-size'),
  apiServerCount: ignored(anything, 'one API process prepares large requests on threads', 'asc'),
  asyncScheduling: ignored(toggle, ALWAYS_ON),
  enableAutoToolChoice: ignored(toggle, ALWAYS_ON),
  enableTokenizerInfoEndpoint: ignored(toggle, ALWAYS_ON),
  enableChunkedPrefill: ignored(toggle, ALWAYS_ON),
  prefixCachingHashAlgo: ignored(anything, 'prefixes are matched by their tokens'),
  structuredOutputsConfig: ignored(json, 'structured output always uses llguidance'),
  guidedDecodingBackend: ignored(anything, 'structured output always uses llguidance'),
  disableLogRequests: ignored(toggle, 'prompts are never logged'),
  maxLogLen: ignored(anything, 'prompts are never logged'),
  limitMmPerPrompt: ignored(json, TEXT_ONLY),
  mmEncoderTpMode: ignored(anything, TEXT_ONLY),
  languageModelOnly: ignored(toggle, TEXT_ONLY),

  pipelineParallelSize: refused(anything, ['1'], ONE_MACHINE, 'pp'),
  dataParallelSize: refused(anything, ['1'], ONE_MACHINE, 'dp'),
  nnodes: refused(anything, ['1'], ONE_MACHINE),
  kvOffloadingBackend: refused(anything, ['native'], 'Octavo has its own tiers'),
  kvTransferConfig: refused(json, [], 'the cache is not shared with other servers'),
  kvEventsConfig: refused(json, [], 'cache events are not published'),
  enableLora: refused(toggle, ['false'], NO_LORA),
  loraModules: refused(list('ADAPTER'), [], NO_LORA),
  hfOverrides: refused(json, [], "the GGUF's configuration cannot be overridden"),
  ropeScaling: refused(json, [], "the GGUF's configuration cannot be overridden"),
  enableSleepMode: refused(toggle, ['false'], 'the weights stay loaded until the server stops'),
  sslCertReqs: refused(anything, ['0'], 'client certificates are not checked'),
  runner: refused(anything, ['auto', 'generate'], 'only text generation is served'),
  task: refused(anything, ['auto', 'generate'], 'only text generation is served'),
};

/** Throws for a flag that is refused, and gives a line for each that has no effect. */
export function checkForeignFlags(values: ReadonlyMap<string, unknown>): string[] {
  return Object.entries(FOREIGN_FLAGS).flatMap(([name, { harmless, help, kind }]) => {
    if (!values.has(name)) return [];
    const value = kind.shape === 'json' ? '' : String(values.get(name));
    if (!harmless || harmless.includes(value.toLowerCase())) return `--${kebabCase(name)} has no effect: ${help}`;
    throw new UserError(`--${kebabCase(name)}${kind.shape === 'word' ? ` ${value}` : ''} is not supported: ${help}`);
  });
}
