import { indices } from '../formulas.js';
import type { DraftCheck } from '../types.js';

export const lookUpDrafts: DraftCheck<'look_up_drafts'> = {
  cases: ({ kind }) => [
    {
      build(data) {
        const { step, paging, results, carried } = data.draftState();
        // The sequence holds only tokens 3 and 4, and has sampled a 4.
        const tokens = indices(data.slots).map(() => 3 + data.noise.below(2));
        return { kind, step, paging, tokenCache: data.ints(1, tokens), results, carried, minNgram: 1, maxNgram: 4 };
      },
    },
  ],
};
