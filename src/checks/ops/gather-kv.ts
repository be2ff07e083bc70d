import { indices } from '../formulas.js';
import { PAGE_SIZE } from '../smoke-data.js';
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
      const gathered = op.parts.map(({ cache }) => ({
        cache: sharded.keysLike(cache),
        output: data.output(cache.format, cache.width, 2 * op.shards.count * PAGE_SIZE),
      }));
      return { kind: op.kind, shards, pages: data.ints(pages.length, pages), parts: gathered };
    };
    return op.parts.length > 0 ? [{ build }] : [];
  },

  sharded: ({ shards, parts }) => ({ shards, caches: parts.map(({ cache }) => cache) }),

  // The whole workspace counts as the first row's result, by the first and last value of each key.
  reference({ shards, pages, parts }, context) {
    const pageSize = shards.count * shards.pageSize;
    const listed = [...context.ints(pages).subarray(0, context.setup.extent?.gathered?.pages)];
    const slots = listed.flatMap((page) => indices(pageSize).map((at) => page * pageSize + at));
    const ends = (key: Float32Array): number[] => [key[0] as number, key.at(-1) as number];
    return parts.map(
      ({ cache, output }): Output => ({
        what: 'the gathered keys',
        buffer: output,
        everyRow: true,
        placeOf: (row) => (row === 0 ? row : undefined),
        decode: () => slots.flatMap((_, at) => ends(context.floats(output, at))),
        expected: () => ({ values: slots.flatMap((slot) => ends(context.floats(cache, slot))), allowed: () => [] }),
      }),
    );
  },
};
