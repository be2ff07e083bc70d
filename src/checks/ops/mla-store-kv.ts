import { ownSlotOf } from '../context.js';
import { joined, rmsNorm, rope, sum } from '../formulas.js';
import { WIDTH } from '../smoke-data.js';
import { SHARDED, SmokeShards } from '../smoke-shards.js';
import type { Expected, OpCheck, Output } from '../types.js';

const LAYER_NORM_EPSILON = 1e-6;

function layerNorm(values: Float32Array, weight: Float32Array, bias: Float32Array): Float32Array {
  const mean = sum(values) / values.length;
  const centred = values.map((value) => value - mean);
  return rmsNorm(centred, weight, LAYER_NORM_EPSILON).map((value, i) => value + (bias[i] as number));
}

export const mlaStoreKv: OpCheck<'mla_store_kv'> = {
  cases: (op) => [
    {
      variant: [op.index && "with the indexer's keys", op.shards && SHARDED].filter(Boolean).join(', '),
      build: (data) =>
        data.like(op, {
          query: op.query && data.like(op.query, {}, WIDTH),
          shards: op.shards && new SmokeShards(data, op.shards, false).shards,
        }),
    },
  ],

  reference({ rows, cosSin, epsilon, input, weight, cache, query, index, shards }, context) {
    const placeOf = (row: number): number | undefined => {
      const slot = context.row(rows, row)?.slot;
      return shards && slot !== undefined ? ownSlotOf(shards, slot) : slot;
    };
    const latent = (row: number): Expected => {
      const key = context.floats(input, row);
      const normed = rmsNorm(key.subarray(0, weight.width), context.floats(weight), epsilon);
      return { values: joined([normed, rope(key.subarray(weight.width), context.floats(cosSin, row), 'interleaved')]) };
    };
    const outputs: Output[] = [{ what: 'the cached latent', buffer: cache, weight, placeOf, expected: latent }];
    if (query) {
      const expected = (row: number): Expected => {
        const values = rmsNorm(context.floats(query.input, row), context.floats(query.weight), epsilon);
        return { values: context.row(rows, row) ? values : values.fill(0) };
      };
      outputs.push({ what: 'the normalized query', buffer: query.output, weight: query.weight, expected });
    }
    if (index) {
      const [scale, bias] = [context.floats(index.weight), context.floats(index.bias)];
      const expected = (row: number): Expected => {
        const key = layerNorm(context.floats(index.input, row), scale, bias);
        return { values: rope(key, context.floats(cosSin, row), index.ropeStyle) };
      };
      outputs.push({ what: "the indexer's cached key", buffer: index.cache, weight: index.weight, placeOf, expected });
    }
    return outputs.map((output) => ({ ...output, replicated: !shards || !output.placeOf }));
  },
};
