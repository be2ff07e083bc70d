import { existsSync } from 'node:fs';
import { UserError } from '../../errors.js';
import { readConfigFile } from './config-file.js';
import { FOREIGN_FLAGS } from './foreign.js';
import { GivenFlags } from './given.js';
import { toggle } from './kinds.js';
import { findFlag } from './names.js';
import type { Flags } from './table.js';

export interface ParsedFlags {
  readonly flags: Flags;
  /** A line for each flag that has no effect. */
  readonly notices: readonly string[];
}

const isFlag = (word: string): boolean => /^--?[A-Za-z]/.test(word);
const looksLikeModel = (word: string): boolean =>
  /\.gguf$|^[\w.-]+\/[\w.-]+-GGUF:/i.test(word) || (word.includes('/') && existsSync(word));

/** Takes a flag's words from the front of `rest`. */
function takeWords(shape: string, rest: string[]): string[] {
  const [next] = rest;
  if (next === undefined || isFlag(next)) return [];
  if (shape === 'switch') return toggle.read(next) === undefined ? [] : rest.splice(0, 1);
  // A list stops before a model's path, or `--api-key KEY model.gguf` would serve the demo.
  const end = rest.findIndex((word, at) => at > 0 && (shape !== 'words' || isFlag(word) || looksLikeModel(word)));
  return rest.splice(0, end < 0 ? rest.length : end);
}

function readArguments(args: readonly string[]): GivenFlags {
  const given = new GivenFlags();
  const positionals: string[] = [];
  const rest = args.flatMap((word) => (/^-O\d$/.test(word) ? ['-O', word.slice(2)] : word));
  for (let word = rest.shift(); word !== undefined; word = rest.shift()) {
    if (word === '--') positionals.push(...rest.splice(0));
    else if (!isFlag(word)) positionals.push(word);
    else {
      const [, dashes, key = '', attached] = /^(--?)([^=]*)(?:=(.*))?$/s.exec(word) ?? [];
      const [spelling = '', ...path] = key.split('.');
      const found = findFlag(spelling, 'flag', (name) => (name === spelling ? dashes : '--') + name);
      const { shape, expected } = found.flag.kind;
      const words = attached === undefined ? takeWords(shape, rest) : [attached];
      if (words.length === 0 && shape !== 'switch') throw new UserError(`--${found.name} needs a value: ${expected}`);
      given.set(found, `--${found.name}`, path, shape === 'words' ? words : (words[0] ?? 'true'));
    }
  }
  const models = [...positionals, given.values.get('model') ?? []].flat();
  if (models.length > 1 && !arePartsOfOne(models.map(String))) {
    throw new UserError(`one model is served, but these were given: ${models.join(', ')}`);
  }
  if (models.length > 0) given.values.set('model', models[0]);
  return given;
}

/** As a shell gives them for `model-*.gguf`. */
function arePartsOfOne(paths: readonly string[]): boolean {
  return new Set(paths.map((path) => path.replace(/-\d{5}(-of-\d{5}\.gguf)$/i, '$1'))).size === 1;
}

function judgeForeign(values: ReadonlyMap<string, unknown>): string[] {
  return Object.entries(FOREIGN_FLAGS).flatMap(([name, { harmless, help, kind }]) => {
    if (!values.has(name)) return [];
    const value = String(values.get(name));
    if (!harmless || harmless.includes(value.toLowerCase())) return `--${name} has no effect: ${help}`;
    throw new UserError(`--${name}${kind.shape === 'word' ? ` ${value}` : ''} is not supported: ${help}`);
  });
}

/** The arguments after `serve`. The command line beats the config file. */
export function parseFlags(args: readonly string[]): ParsedFlags {
  const { values } = readArguments(args);
  const config = values.get('config');
  const merged = new Map([...(typeof config === 'string' ? readConfigFile(config).values : []), ...values]);
  return { notices: judgeForeign(merged), flags: Object.fromEntries(merged) as Flags };
}
