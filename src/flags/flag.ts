// A flag is one entry in a table, under its name in camel case. The parser, the help and docs/flags.md read the tables.
import { type Kind, toggle } from './kinds.js';

export interface Flag<T = unknown> {
  readonly kind: Kind<T>;
  readonly default: T;
  /** The default in words. */
  readonly shownDefault: string;
  readonly help: string;
  readonly aliases: readonly string[];
}

export type FlagTable = Readonly<Record<string, Flag>>;

/** Every flag's value. */
export type Config<Table extends FlagTable> = { readonly [Name in keyof Table]: Table[Name]['default'] };

/** The values that were given. */
export type Args<Table extends FlagTable> = Partial<Config<Table>>;

export function flag<T>(kind: Kind<T>, value: NoInfer<T>, help: string, ...aliases: string[]): Flag<T> {
  return { kind, default: value, shownDefault: String(value), help, aliases };
}

/** For a default that is no fixed value: `absent` says what it is. */
export function optional<T>(kind: Kind<T>, absent: string, help: string, ...aliases: string[]): Flag<T | undefined> {
  return { kind, default: undefined, shownDefault: absent, help, aliases };
}

export function off(help: string, ...aliases: string[]): Flag<boolean> {
  return { ...flag(toggle, false, help, ...aliases), shownDefault: 'off' };
}

export const on = (help: string): Flag<boolean> => ({ ...flag(toggle, true, help), shownDefault: 'on' });

export const kebabCase = (name: string): string => name.replace(/[A-Z]/g, (letter) => `-${letter.toLowerCase()}`);

export function resolve<Table extends FlagTable>(table: Table, args: NoInfer<Args<Table>> = {}): Config<Table> {
  const entries = Object.entries(table).map(([name, entry]) => [name, args[name] ?? entry.default]);
  return Object.fromEntries(entries);
}
