import { expect, test } from 'vitest';
import { countWork } from '../emulator/counters.js';
import { observedEngine } from '../speculation/demo.js';
import { NO_COUNTERS } from '../support/kernels.js';

test.skipIf(NO_COUNTERS)("the check at start runs every form of a GPU's products", async () => {
  const { kernels } = await countWork(async () => (await observedEngine({ device: 'cuda' })).engine.close());
  const streamed = ['project_streamed', 'route_few', 'gate_up_streamed', 'down_streamed'];
  const tiled = ['project_tiled', 'route_batch', 'gate_up_tiled', 'down_tiled'];
  const pastDecodingRows = ['route_logits', 'route_choose', 'group_choices', 'sum_experts'];
  expect(kernels.map(({ kernel }) => kernel)).toEqual(
    expect.arrayContaining([...streamed, ...tiled, ...pastDecodingRows]),
  );
});
