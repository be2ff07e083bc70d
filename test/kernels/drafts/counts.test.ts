import { expect, test } from 'vitest';
import { countWork } from '../../support/emulator/counters.js';
import { NO_COUNTERS, openCuda, using } from '../../support/kernels.js';
import { ending, lookUp } from './lookup-problem.js';

test.skipIf(NO_COUNTERS)('text that nearly matches everywhere costs a few times what other text does', async () => {
  const instructionsFor = async (tokens: number[]): Promise<number> => {
    const { kernels } = await countWork(() =>
      using(openCuda(), (device) => lookUp(device, [ending(tokens)], { minNgram: 64, maxNgram: 64 })),
    );
    return kernels.find(({ kernel }) => kernel === 'look_up_drafts')?.threadInstructions as number;
  };
  const length = 131_072;
  const distinct = await instructionsFor([...Array(length).keys()]);
  const repeated = await instructionsFor(Array<number>(length).fill(1).with(-64, 2));
  expect(repeated / distinct).toBeLessThan(8);
});
