import { distance } from 'fastest-levenshtein';
import { UserError } from '../../errors.js';
import { FOREIGN_FLAGS } from './foreign.js';
import { FLAGS, type Flag } from './table.js';

export interface FoundFlag {
  readonly name: string;
  readonly flag: Flag;
  /** It was spelled with `no-` in front. */
  readonly negated: boolean;
}

function spellings(): Map<string, FoundFlag> {
  const all = new Map<string, FoundFlag>();
  for (const [name, flag] of Object.entries<Flag>({ ...FLAGS, ...FOREIGN_FLAGS })) {
    for (const spelling of [name, ...flag.aliases]) {
      all.set(spelling, { name, flag, negated: false });
      if (flag.kind.shape === 'switch') all.set(`no-${spelling}`, { name, flag, negated: true });
    }
  }
  return all;
}

const SPELLINGS: ReadonlyMap<string, FoundFlag> = spellings();

/** The candidate that `given` is most likely a slip for. */
export function nearest(given: string, candidates: readonly string[]): string | undefined {
  const hasEveryWord = (candidate: string): boolean => given.split('-').every((word) => candidate.includes(word));
  const cost = (candidate: string): number =>
    given.length > 3 && hasEveryWord(candidate) ? 2 : distance(given.toLowerCase(), candidate);
  const [best] = candidates.toSorted((a, b) => cost(a) - cost(b));
  return best !== undefined && cost(best) <= Math.max(2, given.length / 3) ? best : undefined;
}

/** Takes underscores for dashes, and any unique prefix. `show` spells a name for an error. */
export function findFlag(given: string, what: string, show: (name: string) => string): FoundFlag {
  const spelling = given.replaceAll('_', '-');
  const exact = SPELLINGS.get(spelling);
  if (exact) return exact;
  const longer = [...SPELLINGS].filter(([candidate]) => spelling.length > 1 && candidate.startsWith(spelling));
  const [first] = longer;
  if (first && longer.every(([, { name }]) => name === first[1].name)) return first[1];
  if (first)
    throw new UserError(`the ${what} ${show(given)} could be ${longer.map(([name]) => show(name)).join(' or ')}`);
  const suggestion = nearest(spelling, [...SPELLINGS.keys()]);
  const hint = suggestion ? `did you mean ${show(suggestion)}?` : '"octavo serve --help" lists the flags';
  throw new UserError(`the ${what} ${show(given)} is unknown: ${hint}`);
}
