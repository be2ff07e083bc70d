// Prompt lookup, which follows the trunk in a step and needs no weights.
import type { MatchLengths, NamedOperation } from '../addon/ops.js';
import type { Holdings } from './forward.js';

export function lookupPass(held: Holdings, pageSize: number, { leastMatch, mostMatch }: MatchLengths): NamedOperation {
  return {
    name: 'look_up_drafts',
    kind: 'look_up_drafts',
    step: held.activation('step'),
    paging: { rows: held.activation('rows'), pageTable: held.activation('pageTable'), pageSize },
    tokenCache: held.cache('tokens'),
    results: held.activation('results'),
    carried: held.activation('carried'),
    leastMatch,
    mostMatch,
  };
}
