// What an architecture's name says of a model, beyond its metadata.
import type { Pairing } from '../addon/ops.js';
import { UserError } from '../errors.js';

export interface GroupedTraits {
  readonly pairing: Pairing;
  /** Elsewhere the file's tensors say whether queries and keys have norms. */
  readonly alwaysNorms?: boolean;
}

export interface Architecture {
  /** Present for grouped-query attention, and absent for latent attention. */
  readonly grouped?: GroupedTraits;
  /** Its indexer's, if it has one. */
  readonly indexPairing?: Pairing;
  /** No layer has experts. */
  readonly dense?: boolean;
  /** The chosen experts' weights add up to 1, although no key says so. */
  readonly normalizesExperts?: boolean;
  /** The name of the norm between attention and the feed-forward part, if not `ffn_norm`. */
  readonly feedForwardNorm?: string;
}

const QWEN3: GroupedTraits = { pairing: 'halves', alwaysNorms: true };

const ARCHITECTURES: ReadonlyMap<string, Architecture> = new Map<string, Architecture>([
  ['glm-dsa', { indexPairing: 'adjacent' }],
  ['deepseek2', {}],
  ['deepseek32', { indexPairing: 'halves' }],
  // Its checkpoints turn halves, but the converter reorders the rows of the query and key weights.
  ['llama', { grouped: { pairing: 'adjacent' }, dense: true }],
  ['qwen3', { grouped: QWEN3, dense: true }],
  ['qwen3moe', { grouped: QWEN3, normalizesExperts: true }],
  ['glm4moe', { grouped: { pairing: 'halves' }, feedForwardNorm: 'post_attention_norm' }],
]);

export function architectureNamed(name: string): Architecture {
  const architecture = ARCHITECTURES.get(name);
  if (architecture) return architecture;
  const served = [...ARCHITECTURES.keys()].join(', ');
  throw new UserError(`the architecture ${JSON.stringify(name)} is not supported; these are: ${served}`);
}
