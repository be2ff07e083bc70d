import { expect, test } from 'vitest';
import { measureRank } from '../../src/bench/rank/measure.js';
import { kernelSettings } from '../../src/bench/rank/settings.js';
import { withPlainWork } from './plain-work.js';

test("an operation's figure gives the shapes for PyTorch to time", () => {
  const device = { kind: 'cpu', threads: 1, operands: 'float32' } as const;
  const { kernels } = measureRank({ ...kernelSettings('small'), device, annotate: withPlainWork });
  const named = (name: string) => kernels.find(({ operation }) => operation === name);
  const experts = { kind: 'matmul', groups: 2, m: 1, n: 256, k: 256 };
  expect(named('attend')).toMatchObject({ plainWork: [{ queries: 1, keys: 64 }] });
  expect(named('feed_forward.experts')).toMatchObject({
    plainWork: [{ groups: 1 }, { groups: 1 }, { groups: 1 }, experts, experts, experts],
  });
});
