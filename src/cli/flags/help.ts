import { type Flag, type FlagTable, kebabCase } from '../../flags/flag.js';

export interface Command {
  readonly summary: string;
  /** What may follow the command's name, a line for each form. */
  readonly usage: readonly string[];
  readonly about: string;
  readonly groups: Readonly<Record<string, FlagTable>>;
  run(words: readonly string[]): Promise<void>;
}

export function spellingsOf(name: string, { aliases }: Flag): string[] {
  return [kebabCase(name), ...aliases].map((spelling) => `--${spelling}`);
}

const wrapped = (text: string, indent: string): string =>
  text.replaceAll('`', '').replace(/(.{1,100})(?: |$)/g, `\n${indent}$1`);

function describeFlag([name, flag]: [string, Flag]): string {
  const { placeholder, expected, synonyms } = flag.kind;
  const usage = `  ${spellingsOf(name, flag).join(', ')} ${placeholder}`.trimEnd();
  // A choice's placeholder names its values already.
  const range = /\d/.test(expected) && !synonyms ? `${expected}; ` : '';
  return usage + wrapped(`${flag.help} (${range}default: ${flag.shownDefault})`, ' '.repeat(6));
}

export function helpOf(name: string, { usage, about, groups }: Command): string {
  const sections = Object.entries(groups).map(([title, flags]) =>
    [`${title}:`, ...Object.entries(flags).map(describeFlag)].join('\n'),
  );
  const forms = usage.map((form) => `octavo ${name} ${form}`).join('\n       ');
  return [`Usage: ${forms}\n${wrapped(about, '')}`, ...sections].join('\n\n');
}
