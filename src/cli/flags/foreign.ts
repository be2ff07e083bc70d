// vLLM's flags that Octavo has no use for, so that a copied command either runs or says exactly why it cannot.
import { anything, json, type Kind, list, toggle } from './kinds.js';
import type { Flag } from './table.js';

export interface ForeignFlag extends Flag {
  /** The values that ask for nothing; any other is refused. Absent: every value is harmless. */
  readonly harmless?: readonly string[];
}

const ignored = (kind: Kind<unknown>, help: string, ...aliases: string[]): ForeignFlag => ({ kind, help, aliases });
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
const NO_OFFLOAD = "the weights and the cache must fit the devices' memory";

/** Each `help` is the reason, and follows a colon. */
export const FOREIGN_FLAGS: Readonly<Record<string, ForeignFlag>> = {
  tokenizer: ignored(anything, IN_THE_FILE),
  'tokenizer-mode': ignored(anything, IN_THE_FILE),
  'tokenizer-revision': ignored(anything, IN_THE_FILE),
  'hf-config-path': ignored(anything, IN_THE_FILE),
  'config-format': ignored(anything, IN_THE_FILE),
  quantization: ignored(anything, IN_THE_FILE, 'q'),
  'load-format': ignored(anything, IN_THE_FILE),
  'model-loader-extra-config': ignored(json, IN_THE_FILE),
  'trust-remote-code': ignored(toggle, 'no code is ever loaded from a model'),
  'attention-backend': ignored(anything, OWN_KERNELS),
  'attention-config': ignored(json, OWN_KERNELS),
  'moe-backend': ignored(anything, OWN_KERNELS),
  'compilation-config': ignored(json, OWN_KERNELS, 'cc'),
  'optimization-level': ignored(anything, OWN_KERNELS, 'O'),
  'max-cudagraph-capture-size': ignored(anything, OWN_KERNELS),
  'cudagraph-capture-sizes': ignored(list('N'), OWN_KERNELS),
  'max-seq-len-to-capture': ignored(anything, OWN_KERNELS),
  'disable-custom-all-reduce': ignored(toggle, OWN_RANKS),
  'distributed-executor-backend': ignored(anything, OWN_RANKS),
  'enable-expert-parallel': ignored(toggle, 'experts are always dealt out among the ranks', 'ep'),
  'swap-space': ignored(anything, 'a preempted request is computed again, not swapped out'),
  'api-server-count': ignored(anything, 'one API process prepares large requests on threads', 'asc'),
  'async-scheduling': ignored(toggle, ALWAYS_ON),
  'enable-auto-tool-choice': ignored(toggle, ALWAYS_ON),
  'enable-tokenizer-info-endpoint': ignored(toggle, ALWAYS_ON),
  'enable-chunked-prefill': ignored(toggle, ALWAYS_ON),
  'prefix-caching-hash-algo': ignored(anything, 'prefixes are matched by their tokens'),
  'structured-outputs-config': ignored(json, 'structured output always uses llguidance'),
  'guided-decoding-backend': ignored(anything, 'structured output always uses llguidance'),
  'disable-log-requests': ignored(toggle, 'prompts are never logged'),
  'max-log-len': ignored(anything, 'prompts are never logged'),
  'limit-mm-per-prompt': ignored(json, TEXT_ONLY),
  'mm-encoder-tp-mode': ignored(anything, TEXT_ONLY),
  'language-model-only': ignored(toggle, TEXT_ONLY),

  'pipeline-parallel-size': refused(anything, ['1'], ONE_MACHINE, 'pp'),
  'data-parallel-size': refused(anything, ['1'], ONE_MACHINE, 'dp'),
  'decode-context-parallel-size': refused(anything, ['1'], ONE_MACHINE, 'dcp'),
  nnodes: refused(anything, ['1'], ONE_MACHINE),
  'cpu-offload-gb': refused(anything, ['0', '0.0'], NO_OFFLOAD),
  'kv-transfer-config': refused(json, [], 'the cache is not shared with other servers'),
  'kv-events-config': refused(json, [], 'cache events are not published'),
  'enable-lora': refused(toggle, ['false'], NO_LORA),
  'lora-modules': refused(list('ADAPTER'), [], NO_LORA),
  'hf-overrides': refused(json, [], "the GGUF's configuration cannot be overridden"),
  'rope-scaling': refused(json, [], "the GGUF's configuration cannot be overridden"),
  'enable-sleep-mode': refused(toggle, ['false'], 'the weights stay loaded until the server stops'),
  'ssl-cert-reqs': refused(anything, ['0'], 'client certificates are not checked'),
  runner: refused(anything, ['auto', 'generate'], 'only text generation is served'),
  task: refused(anything, ['auto', 'generate'], 'only text generation is served'),
};
