import type { MlaStoreKv } from '../../addon/ops.js';
import type { DeviceBuffer } from '../../addon/types.js';
import { MAX_DRAFTS } from '../../channel/layout.js';
import { type CheckContext, ownSlotOf, type Row } from '../context.js';
import { indices, joined, rmsNorm, rope, softmax, splitRows, sum } from '../formulas.js';
import { type SmokeData, WIDTH } from '../smoke-data.js';
import { SHARDED, SmokeShards } from '../smoke-shards.js';
import type { Expected, OpCheck, Output } from '../types.js';

const LAYER_NORM_EPSILON = 1e-6;

function layerNorm(values: Float32Array, weight: Float32Array, bias: Float32Array): Float32Array {
  const mean = sum(values) / values.length;
  const centred = values.map((value) => value - mean);
  return rmsNorm(centred, weight, LAYER_NORM_EPSILON).map((value, i) => value + (bias[i] as number));
}

type Index = NonNullable<MlaStoreKv['index']>;

function smokeIndex(data: SmokeData, index: Index): Index {
  const { pool, cache } = index;
  if (!pool) return data.like(index);
  const pooled = (): DeviceBuffer => data.output(cache.format, cache.width, data.slots / pool.poolSize);
  const given = {
    ape: data.random('f32', cache.width, pool.poolSize),
    recent: data.compared(data.random('f32', pool.recent.width, 2)),
    gathered: pool.gathered && { rows: data.paging().rows, cache: pooled() },
  };
  return data.like(index, { cache: pooled(), pool: data.like(pool, given) });
}

/** The key of the pool that each of those rows ends. Earlier steps' inputs are read before they are overwritten. */
function pooledKeys(rows: DeviceBuffer, index: Index, context: CheckContext): (row: number) => Expected {
  const { input, weight, bias } = index;
  const { poolSize, gates, ape, recent } = index.pool as NonNullable<Index['pool']>;
  const all = indices(context.setup.extent?.rows ?? rows.rows).map((row) => context.row(rows, row));
  const rings = new Map(
    all.flatMap((row) => (row ? [[row.sequence, context.floats(recent, row.sequence)] as const] : [])),
  );
  return (row) => {
    const { sequence, position } = all[row] as Row;
    const ring = splitRows(rings.get(sequence) as Float32Array, 2 * input.width);
    const tokens = indices(poolSize).map((place) => {
      const back = poolSize - 1 - place;
      const isInStep = all[row - back]?.sequence === sequence && all[row - back]?.position === position - back;
      const [key, logits] = isInStep
        ? [context.floats(input, row - back), context.floats(gates, row - back)]
        : splitRows(ring[(position - back) % ring.length] as Float32Array, input.width);
      const offsets = context.floats(ape, place);
      return {
        key: layerNorm(key as Float32Array, context.floats(weight), context.floats(bias)),
        logits: offsets.map((offset, at) => offset + (logits?.[at] as number)),
      };
    });
    const values = indices(input.width).map((at) =>
      sum(
        softmax(tokens.map(({ logits }) => logits[at] as number)).map(
          (share, place) => share * (tokens[place]?.key[at] as number),
        ),
      ),
    );
    return { values };
  };
}

/** A sequence's ring, with its last rows in it: a pool's worth, and as many as may be drafts. It is its last row's result. */
function recentKeys(rows: DeviceBuffer, { input, pool }: Index, context: CheckContext): Output {
  const { poolSize, gates, recent } = pool as NonNullable<Index['pool']>;
  const all = indices(context.setup.extent?.rows ?? rows.rows).map((row) => context.row(rows, row));
  const rings = new Map<number, Float32Array>();
  for (const [index, row] of all.entries()) {
    if (!row || all[index + poolSize + MAX_DRAFTS]?.sequence === row.sequence) continue;
    const ring = rings.get(row.sequence) ?? context.floats(recent, row.sequence).slice();
    const place = (2 * input.width * row.position) % ring.length;
    ring.set(joined([context.floats(input, index), context.floats(gates, index)]), place);
    rings.set(row.sequence, ring);
  }
  return {
    what: "the unfinished pool's inputs",
    buffer: recent,
    everyRow: true,
    placeOf: (row) => (all[row]?.sequence === all[row + 1]?.sequence ? undefined : all[row]?.sequence),
    expected: (row) => ({ values: rings.get(all[row]?.sequence as number) as Float32Array, allowed: () => [] }),
  };
}

export const mlaStoreKv: OpCheck<'mla_store_kv'> = {
  cases: ({ index, ...op }) => [
    {
      variant: [index && "with the indexer's keys", index?.pool?.gathered && 'gathered', op.shards && SHARDED]
        .filter(Boolean)
        .join(', '),
      poolSize: index?.pool?.poolSize,
      build: (data) =>
        data.like<MlaStoreKv>(op, {
          query: op.query && data.like(op.query, {}, WIDTH),
          index: index && smokeIndex(data, index),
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
    if (index?.pool) {
      const { poolSize, ape, gathered } = index.pool;
      const pooled = {
        what: "the indexer's pooled key",
        weight: ape,
        everyRow: true,
        expected: pooledKeys(rows, index, context),
      };
      const poolOf = (row: number, slot: number | undefined): number | undefined =>
        slot !== undefined && (slot + 1) % poolSize === 0 && context.row(rows, row)
          ? Math.floor(slot / poolSize)
          : undefined;
      outputs.push({ ...pooled, buffer: index.cache, placeOf: (row) => poolOf(row, placeOf(row)) });
      outputs.push(recentKeys(rows, index, context));
      if (gathered)
        outputs.push({
          ...pooled,
          buffer: gathered.cache,
          placeOf: (row) => poolOf(row, context.row(gathered.rows, row)?.slot),
        });
    } else if (index) {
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
