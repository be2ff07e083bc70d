import { distance } from 'fastest-levenshtein';
import { UserError } from '../../errors.js';
import { type Flag, type FlagTable, kebabCase } from '../../flags/flag.js';

export interface FoundFlag {
  readonly name: string;
  readonly flag: Flag;
  /** It was spelled with `no-` in front. */
  readonly negated: boolean;
}

/** The candidate that `given` is most likely a typo of. */
export function nearest(given: string, candidates: readonly string[]): string | undefined {
  const hasEveryWord = (candidate: string): boolean => given.split('-').every((word) => candidate.includes(word));
  const cost = (candidate: string): number =>
    given.length > 3 && hasEveryWord(candidate) ? 2 : distance(given.toLowerCase(), candidate);
  const [best] = candidates.toSorted((a, b) => cost(a) - cost(b));
  return best !== undefined && cost(best) <= Math.max(2, given.length / 3) ? best : undefined;
}

/** Every spelling of a command's flags. */
export class FlagNames {
  private readonly spellings = new Map<string, FoundFlag>();

  constructor(
    private readonly command: string,
    table: FlagTable,
    private readonly foreign: FlagTable = {},
  ) {
    for (const [name, flag] of Object.entries({ ...foreign, ...table })) {
      for (const spelling of [kebabCase(name), ...flag.aliases]) {
        this.spellings.set(spelling, { name, flag, negated: false });
        if (flag.kind.shape === 'switch') this.spellings.set(`no-${spelling}`, { name, flag, negated: true });
      }
    }
  }

  has(spelling: string): boolean {
    return this.spellings.has(spelling);
  }

  /** Takes underscores for dashes, and any unique prefix, of the command's own flags first. `show` spells a name for an error. */
  find(given: string, what: string, show: (name: string) => string): FoundFlag {
    const spelling = given.replaceAll('_', '-');
    const exact = this.spellings.get(spelling);
    if (exact) return exact;
    const all = [...this.spellings].filter(([candidate]) => spelling.length > 1 && candidate.startsWith(spelling));
    const own = all.filter(([, { name }]) => !Object.hasOwn(this.foreign, name));
    const longer = own.length > 0 ? own : all;
    const [first] = longer;
    if (first && longer.every(([, { name }]) => name === first[1].name)) return first[1];
    // Those that have no effect need not be told apart, if they take the same words.
    const isAlike = ({ flag }: FoundFlag): boolean =>
      flag.kind === first?.[1].flag.kind && flag.help === first[1].flag.help;
    if (first && own.length === 0 && longer.every(([, found]) => isAlike(found))) return first[1];
    if (first)
      throw new UserError(`the ${what} ${show(given)} could be ${longer.map(([name]) => show(name)).join(' or ')}`);
    const suggestion = nearest(
      spelling,
      [...this.spellings.keys()].filter((each) => each.length > 3 || spelling.length < 4).reverse(),
    );
    const hint = suggestion ? `did you mean ${show(suggestion)}?` : `"octavo ${this.command} --help" lists the flags`;
    throw new UserError(`the ${what} ${show(given)} is unknown: ${hint}`);
  }
}
