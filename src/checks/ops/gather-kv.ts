import { indices } from '../formulas.js';
import { SmokeShards } from '../smoke-shards.js';
import type { OpCheck, Output, SmokeCase } from '../types.js';

export const gatherKv: OpCheck<'gather_kv'> = {
  cases(op) {
    const build: SmokeCase['build'] = (data) => {
      const sharded = new SmokeShards(data, op.shards);
      const { shards } = sharded;
      // To the reference, each shard's part is a page.
      const parts = op.shards.count / shards.count;
      const pages = [1, 0].flatMap((page) => indices(parts).map((part) => page * parts + part));
      data.gatheredPages = pages.length;
      const gathered = op.parts.map(({ cache, poolSize }) => ({
        cache: sharded.keysLike(cache, poolSize),
        poolSize,
        output: data.output(cache.format, cache.width, (2 * op.shards.count * data.pageSize) / (poolSize ?? 1)),
      }));
      return { kind: op.kind, shards, pages: data.ints(pages.length, pages), parts: gathered };
    };
    return op.parts.length > 0 ? [{ poolSize: Math.max(...op.parts.map(({ poolSize = 1 }) => poolSize)), build }] : [];
  },

  sharded: ({ shards, parts }) => ({ shards, caches: parts.map(({ cache }) => cache) }),

  // The whole workspace counts as the first row's result, by the first and last value of each key.
  reference({ shards, pages, parts }, context) {
    const pageSize = shards.count * shards.pageSize;
    const listed = [...context.ints(pages).subarray(0, context.setup.extent?.gathered?.pages)];
    const slotsIn = (rows: number): number[] => listed.flatMap((page) => indices(rows).map((at) => page * rows + at));
    const ends = (key: Float32Array): number[] => [key[0] as number, key.at(-1) as number];
    return parts.map(
      ({ cache, poolSize = 1, output }): Output => ({
        what: 'the gathered keys',
        buffer: output,
        everyRow: true,
        placeOf: (row) => (row === 0 ? row : undefined),
        decode: () => slotsIn(pageSize / poolSize).flatMap((_, at) => ends(context.floats(output, at))),
        expected: () => ({
          values: slotsIn(pageSize / poolSize).flatMap((slot) => ends(context.floats(cache, slot))),
          allowed: () => [],
        }),
      }),
    );
  },
};
