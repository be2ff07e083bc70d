// Reads a launch line a flag at a time, so that all of its problems are found, and keeps the line as it would be taken.
import { UserError } from '../../errors.js';
import { looksLikeModel, readCommandLine, spellingIn } from './command-line.js';
import type { GivenFlags } from './given.js';
import type { FlagNames } from './names.js';
import { TRANSLATIONS, type Translation } from './other-engines.js';

/** vLLM's short forms of `--speculative-config`. */
const SHORT_FORMS: ReadonlyMap<string, string> = new Map([
  ['spec-method', 'speculative-config.method'],
  ['spec-tokens', 'speculative-config.num_speculative_tokens'],
]);

/** A flag and the words up to the next. */
interface Item {
  /** Of the flag, if it is known. */
  readonly name?: string | undefined;
  words: readonly string[];
}

const quoted = (word: string): string => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", `'"'"'`)}'`);

/** The words before the first flag come first, and those from `--` on last. */
function splitAtFlags(words: readonly string[]): string[][] {
  const end = words.includes('--') ? words.indexOf('--') : words.length;
  const groups: string[][] = [[]];
  for (const word of words.slice(0, end)) {
    if (spellingIn(word) === undefined) groups.at(-1)?.push(word);
    else groups.push([word]);
  }
  return [...groups, words.slice(end)];
}

export class LaunchLine {
  readonly models: string[] = [];
  private readonly items: Item[] = [];
  private readonly problems: string[] = [];
  /** Some problem is one of another engine's line, and not a slip. */
  private isForeign = false;

  constructor(
    private readonly command: string,
    private readonly names: FlagNames,
    private readonly given: GivenFlags,
    words: readonly string[],
  ) {
    for (const group of splitAtFlags(words)) this.read(group);
  }

  /** Runs a check, and keeps its problem. The flag of that name is then left out of the line. */
  attempt<Result>(check: () => Result, name?: string): Result | undefined {
    try {
      return check();
    } catch (error) {
      if (!(error instanceof UserError)) throw error;
      this.problems.push(error.message);
      for (const item of this.items.filter((each) => name !== undefined && each.name === name)) {
        item.words = item.words.slice(1).filter((word) => this.models.includes(word));
        this.isForeign = true;
      }
      return undefined;
    }
  }

  requireNoProblem(): void {
    const { problems } = this;
    if (problems.length === 0) return;
    const listed = problems.length > 1 ? [`${problems.length} problems:`, ...problems].join('\n  ') : problems.join();
    const words = this.items.flatMap((item) => this.shown(item)).map(quoted);
    const line = ['octavo', this.command, ...words].join(' ');
    throw new UserError(this.isForeign ? `${listed}\nOctavo would take:\n  ${line}` : listed);
  }

  private read(words: readonly string[]): void {
    const [first = '', ...rest] = words;
    const spelling = spellingIn(first)?.replaceAll('_', '-') ?? '';
    const translation = this.names.has(spelling) ? undefined : TRANSLATIONS.get(spelling);
    const long = this.names.has('speculative-config') ? SHORT_FORMS.get(spelling) : undefined;
    if (translation) this.translate(translation, words);
    else if (long) this.read([first.replace(/^[^=]*/, `--${long}`), ...rest]);
    else {
      const positionals = this.attempt(() => readCommandLine(words, this.names, this.given));
      this.models.push(...(positionals ?? []));
      const name = positionals && spelling ? this.names.find(spelling, 'flag', String).name : undefined;
      this.items.push({ name, words: positionals ? words : rest.filter(looksLikeModel) });
    }
  }

  private translate({ engine, value, to }: Translation, [first = '', ...rest]: readonly string[]): void {
    const [flag = '', inline] = first.split(/=(.*)/s);
    const takesNext =
      inline === undefined && (value === 'always' || (value === 'maybe' && /^(on|off|auto|[01])$/.test(rest[0] ?? '')));
    const given = takesNext ? rest[0] : inline;
    const ours = value === 'always' && given === undefined ? 'it has no value' : to(given ?? '');
    const advice = typeof ours === 'string' ? `leave it out, as ${ours}` : `use ${ours.map(quoted).join(' ')}`;
    this.problems.push(`${flag} is ${engine}'s: ${advice}`);
    this.isForeign = true;
    if (typeof ours !== 'string') this.read(ours);
    this.read(rest.slice(Number(takesNext)));
  }

  /** Logs keep what is printed, so no secret is. */
  private shown({ name, words }: Item): readonly string[] {
    if (words.length === 0 || (name !== 'apiKey' && name !== 'hf-token')) return words;
    return [
      (words[0] as string).replace(/=.*/s, ''),
      'SECRET',
      ...words.slice(1).filter((word) => this.models.includes(word)),
    ];
  }
}
