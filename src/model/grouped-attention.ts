// A layer's grouped-query attention, from the normed hidden state to this rank's partial result.
import type { NamedOperation, Paging, Projection } from '../addon/ops.js';
import type { ActivationName } from './buffers.js';
import type { ModelConfig } from './config.js';
import type { Holdings } from './forward.js';
import type { GroupedConfig } from './grouped-config.js';
import type { ShardPlan } from './shard-plan.js';

/** For a rank that has heads. */
export function groupedAttention(
  { attention, epsilon }: ModelConfig,
  { keyHeads, pairing, hasNorms, hasBiases }: GroupedConfig,
  plan: ShardPlan,
  held: Holdings,
  paging: Paging,
  layer: number,
): NamedOperation[] {
  const at = `blk.${layer}.`;
  const heads = { width: attention.value, groupSize: attention.heads / keyHeads, first: plan.heads.first };
  const cache = held.cache(`blk.${layer}.keys_values`);
  const projection = (weight: string, output: ActivationName): Projection => ({
    weight: held.matrix(at + weight),
    output: held.activation(output),
  });
  return [
    {
      name: `${at}project_keys`,
      kind: 'project',
      over: 'rows',
      input: held.activation('normed'),
      parts: [
        projection('attn_q', 'headQueries'),
        projection('attn_k', 'headKeys'),
        projection('attn_v', 'headValues'),
      ],
    },
    {
      name: `${at}store_grouped`,
      kind: 'store_grouped',
      rows: paging.rows,
      rotation: held.activation('rotation'),
      pairing,
      heads,
      queries: held.activation('headQueries'),
      keys: held.activation('headKeys'),
      values: held.activation('headValues'),
      biases: hasBiases
        ? {
            query: held.floats(`${at}attn_q.bias`),
            key: held.floats(`${at}attn_k.bias`),
            value: held.floats(`${at}attn_v.bias`),
          }
        : undefined,
      norms: hasNorms
        ? { query: held.floats(`${at}attn_q_norm`), key: held.floats(`${at}attn_k_norm`), epsilon }
        : undefined,
      output: held.activation('turnedQueries'),
      cache,
    },
    {
      name: `${at}attend_grouped`,
      kind: 'attend_grouped',
      paging,
      heads,
      queries: held.activation('turnedQueries'),
      cache,
      scale: attention.rope.scoreGain / Math.sqrt(heads.width),
      output: held.activation('values'),
    },
    {
      name: `${at}attn_output`,
      kind: 'project',
      over: 'rows',
      input: held.activation('values'),
      parts: [projection('attn_output', 'partial')],
    },
  ];
}
