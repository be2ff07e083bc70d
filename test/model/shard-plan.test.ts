import { describe, expect, test } from 'vitest';
import { cacheBytesPerToken, weightBytes } from '../../src/model/memory.js';
import { type Model, openModel } from '../../src/model/model.js';
import { partition } from '../../src/model/partition.js';
import { planShard } from '../../src/model/shard-plan.js';
import { openEdited } from './edited-model.js';

const tpRanks = (ranks: number) => Array.from({ length: ranks }, (_, rank) => ({ rank, ranks }));

/** How many ranks hold each block of each tensor. */
function holders(model: Model, ranks: number): Map<string, Uint8Array> {
  const counts = new Map<string, Uint8Array>();
  for (const tp of tpRanks(ranks)) {
    for (const { tensor, source } of planShard(model, tp).weights.values()) {
      // Float types are counted by the 32, which is the finest cut.
      const unit =
        tensor.type.blockSize > 1 ? tensor.type.blockBytes : tensor.type.blockBytes * (tensor.bytes % 128 ? 1 : 32);
      const blocks = counts.get(tensor.name) ?? new Uint8Array(tensor.bytes / unit);
      counts.set(tensor.name, blocks);
      for (const { offset, run, stride, count } of source.spans) {
        const start = offset - tensor.offset;
        if (start % unit || run % unit || start + (count - 1) * stride + run > tensor.bytes) {
          expect.unreachable(`${tensor.name} is cut through a block, or past its end`);
        }
        for (let i = 0; i < count; i++) {
          const first = (start + i * stride) / unit;
          for (let block = first; block < first + run / unit; block++) (blocks[block] as number)++;
        }
      }
    }
  }
  return counts;
}

test.each(['glm5-small', 'deepseek3', 'glm47-flash', 'glm52-implied-index', 'every-type'])(
  'at 1 to 16 ranks, each block of %s is on one rank or on all',
  (name) => {
    const model = openEdited(name);
    for (let ranks = 1; ranks <= 16; ranks++) {
      const counts = holders(model, ranks);
      for (const { tensor, split } of model.weights) {
        const wanted = split ? 1 : ranks;
        expect(
          counts.get(tensor)?.every((count) => count === wanted),
          `${tensor} at ${ranks} ranks`,
        ).toBe(true);
      }
    }
  },
);

test('heads go out in pairs where two fill a block of the output projection', () => {
  const model = openEdited('deepseek3');
  expect(tpRanks(3).map((tp) => planShard(model, tp).ranges.get('heads')?.count)).toEqual([6, 6, 4]);
  expect(planShard(model, { rank: 8, ranks: 9 }).weights.has('blk.0.attn_output')).toBe(false);
});

test('what a partition leaves over goes round the ranks in turn', () => {
  const totals = tpRanks(5).map((tp) => [0, 1, 2, 3, 4].reduce((sum, round) => sum + partition(8, tp, round).count, 0));
  expect(totals).toEqual([8, 8, 8, 8, 8]);
});

describe('GLM-5 at full size', () => {
  test('is plain tensor parallelism at 8 ranks, in 144-byte runs where the cut crosses rows', () => {
    const model = openEdited('plan-glm5-full');
    const plan = planShard(model, { rank: 5, ranks: 8 });
    expect(plan.ranges.get('heads')).toEqual({ first: 40, count: 8 });
    expect(plan.weights.get('blk.20.ffn_gate_exps')?.shape).toMatchObject({ groups: 256, rows: 256, cols: 6144 });
    const down = plan.weights.get('blk.20.ffn_down_exps') ?? expect.unreachable();
    expect(down.source.spans[1]).toEqual({
      offset: down.tensor.offset + 6144 * 1152 + 5 * 144,
      run: 144,
      stride: 1152,
      count: 6144,
    });
    expect(Math.max(...weightBytes(model, 8))).toBeLessThan(56e9);
    expect(cacheBytesPerToken(model)).toBe(78 * (576 + 128) * 2 + 4);
    expect(cacheBytesPerToken(openModel(model.file.paths[0] as string, 'fp8'))).toBe(78 * (656 + 132) + 4);
  });

  test.each([5, 6, 7])('weighs the same on each of %i ranks, to within a hundredth', (ranks) => {
    const bytes = weightBytes(openEdited('plan-glm5-full'), ranks);
    expect(Math.max(...bytes) / Math.min(...bytes)).toBeLessThan(1.01);
  });
});
