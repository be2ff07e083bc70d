import type { IndexerTopK } from '../../addon/ops.js';
import type { CheckContext } from '../context.js';
import { largest, rope, splitRows, topK } from '../formulas.js';
import { TOP_K } from '../smoke-data.js';
import { SHARDED, SmokeShards } from '../smoke-shards.js';
import { dotProduct, type Estimate, HALF } from '../tolerance.js';
import type { Expected, OpCheck, SmokeCase } from '../types.js';

/** Each key that a row sees, in order: of a token, or of a finished pool. */
export function indexerScores(op: IndexerTopK, context: CheckContext, row: number): (Estimate & { slot: number })[] {
  const [weights, cosSin] = [context.floats(op.headWeights, row), context.floats(op.cosSin, row)];
  const queries = splitRows(context.floats(op.queries, row), op.cache.width).map((q) => rope(q, cosSin, op.ropeStyle));
  const { poolSize = 1 } = op;
  const ends = context.slotsSeen(op.paging, row).filter((_, position) => (position + 1) % poolSize === 0);
  return ends.map((end) => {
    const slot = Math.floor(end / poolSize);
    const key = context.floats(op.cache, slot);
    const dots = queries.map((query) => dotProduct(query, key, key));
    const value = dots.reduce((total, dot, head) => total + (weights[head] as number) * Math.max(0, dot.value), 0);
    return { slot, value, spread: Math.hypot(...dots.map((dot, head) => (weights[head] as number) * dot.spread)) };
  });
}

export const indexerTopK: OpCheck<'indexer_top_k'> = {
  cases(op) {
    const build: SmokeCase['build'] = (data) => {
      const [queries, headWeights] = [data.whole('f32', op.queries.width), data.whole('f32', op.headWeights.width)];
      const selecting = data.rows.flatMap(({ position }, row) =>
        position + 1 >= (TOP_K + 1) * data.poolSize ? row : [],
      );
      const selection = data.compared(data.zeros('i32', TOP_K), selecting);
      const given = { queries, headWeights, selection };
      if (!op.shards) return data.like(op, { ...given, cache: data.keysLike(op.cache, op.poolSize) });
      const sharded = new SmokeShards(data, op.shards);
      data.unordered.add(selection);
      return data.like(op, {
        ...given,
        paging: sharded.paging,
        shards: sharded.shards,
        cache: sharded.keysLike(op.cache, op.poolSize),
      });
    };
    return [{ variant: op.shards && SHARDED, long: 'context', poolSize: op.poolSize, build }];
  },

  sharded: ({ shards, cache }) => shards && { shards, caches: [cache] },

  reference(op, context) {
    const { width } = op.selection;
    const expected = (row: number): Expected => {
      const keys = indexerScores(op, context, row);
      const scores = keys.map(({ value }) => value);
      const best = new Set(topK(scores, width));
      const objection = (actual: Int32Array): string | undefined => {
        const chosen = new Set(actual);
        const inside = keys.filter(({ slot }) => chosen.has(slot));
        if (inside.length !== width) return `is not ${width} distinct keys of the row's own past`;
        const cut = -largest(inside.map(({ value, spread }) => -value - HALF * spread));
        const better = keys.find(({ slot, value, spread }) => !chosen.has(slot) && value - HALF * spread > cut);
        return (
          better && `lacks a key that scores ${better.value.toPrecision(5)}, and has one below ${cut.toPrecision(5)}`
        );
      };
      return { values: keys.flatMap(({ slot }, position) => (best.has(position) ? slot : [])), objection };
    };
    const placeOf = (row: number): number | undefined =>
      (context.row(op.paging.rows, row)?.position ?? 0) + 1 >= (width + 1) * (op.poolSize ?? 1) &&
      !(op.shards && context.isGathered(row))
        ? row
        : undefined;
    return [{ what: 'the selection', buffer: op.selection, replicated: true, placeOf, expected }];
  },
};
