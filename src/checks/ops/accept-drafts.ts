import type { DraftCheck } from '../types.js';

export const acceptDrafts: DraftCheck<'accept_drafts'> = {
  cases: ({ kind }) => [{ build: (data) => ({ kind, ...data.draftState() }) }],
};
