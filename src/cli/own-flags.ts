// For the commands that take the flags of `serve` and a few of their own.
import type { EngineOptions } from '../engine/types.js';
import { UserError } from '../errors.js';
import { describeFlag } from './flags/help.js';
import { toggle } from './flags/kinds.js';
import { parseFlags } from './flags/parse.js';
import type { Flag } from './flags/table.js';
import { localModelPath } from './model-path.js';
import { engineOptions } from './settings.js';

type OwnFlags = Readonly<Record<string, Flag>>;
type Values<Own extends OwnFlags> = { readonly [Name in keyof Own]?: Own[Name] extends Flag<infer T> ? T : never };

export const JSON_FLAG: Flag<boolean> = { kind: toggle, help: 'Print the report as JSON', aliases: [] };

export function helpOf(command: string, about: string, own: OwnFlags): string {
  return [
    `Usage: octavo ${command} [MODEL] [flags]`,
    about,
    Object.entries(own).map(describeFlag).join('\n'),
    'It also takes the flags of "octavo serve", such as --tp and --config.',
  ].join('\n\n');
}

/** Reads the flags in `own`, and leaves the other words as they are. */
export function takeOwn<Own extends OwnFlags>(
  own: Own,
  args: readonly string[],
): { own: Values<Own>; others: string[] } {
  const values: Record<string, unknown> = {};
  const others: string[] = [];
  const rest = [...args];
  for (let word = rest.shift(); word !== undefined; word = rest.shift()) {
    const [, spelling = '', attached] = /^--([^=]*)(?:=(.*))?$/s.exec(word) ?? [];
    const name = spelling.replaceAll('_', '-');
    if (!Object.hasOwn(own, name)) {
      others.push(word, ...(word === '--' ? rest.splice(0) : []));
      continue;
    }
    const { kind } = own[name] as Flag;
    const given = attached ?? (kind.shape === 'switch' ? 'true' : rest.shift());
    if (given === undefined) throw new UserError(`--${name} needs a value: ${kind.expected}`);
    values[name] = kind.read(given);
    if (values[name] === undefined)
      throw new UserError(`--${name} must be ${kind.expected}, not ${JSON.stringify(given)}`);
  }
  return { own: values as Values<Own>, others };
}

export function parseWith<Own extends OwnFlags>(
  ownFlags: Own,
  args: readonly string[],
): { own: Values<Own>; options: EngineOptions } {
  const { own, others } = takeOwn(ownFlags, args);
  const { flags } = parseFlags(others);
  return { own, options: engineOptions(flags, localModelPath(flags)) };
}
