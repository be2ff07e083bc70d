import type { DraftCheck } from '../types.js';

export const nextDraft: DraftCheck<'next_draft'> = {
  cases: ({ kind }) => [
    { build: (data) => ({ kind, ...data.draftState(), sampled: data.ints(4, [5, 0, 0, 0, 9, 0, 0, 0]) }) },
  ],
};
