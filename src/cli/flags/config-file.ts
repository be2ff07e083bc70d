import { parse as parseYaml } from 'yaml';
import { messageOf, UserError } from '../../errors.js';
import type { RawValue } from '../../flags/kinds.js';
import { isObject } from '../../text/json/spelling.js';
import { readTextFile } from '../files.js';
import { GivenFlags } from './given.js';
import type { FlagNames } from './names.js';

/** JSON is YAML too. The failsafe schema reads every scalar as text, so that a key such as 007 stays as it was typed. */
function parse(source: string, path: string, schema: 'core' | 'failsafe'): unknown {
  try {
    const parsed: unknown = parseYaml(source, { schema, merge: true, logLevel: 'error' });
    // It throws on an alias that lies inside its own anchor.
    JSON.stringify(parsed);
    return parsed;
  } catch (error) {
    // The lines after the first quote the file, which may hold a key.
    throw new UserError(`${path} is not valid YAML or JSON: ${messageOf(error).replace(/:?\n.*/s, '')}`);
  }
}

function readSource(path: string): string {
  const text = readTextFile(path, 'the config file');
  if (text.trim() === '') throw new UserError(`the config file ${path} is empty`);
  // No-break spaces come with settings that were copied from a web page.
  const spaced = text.replace(/(?<=^ *|:)\u00a0+/gm, (run) => ' '.repeat(run.length));
  // No JSON string spans lines, so there a line that starts with two slashes is a comment.
  return /^(\s*\/\/.*\n)*\s*\{/.test(spaced) ? spaced.replace(/^[ \t]*\/\/.*/gm, '') : spaced;
}

/** `attempt` runs the reading of each key, and keeps its problem. */
export function readConfigFile(path: string, names: FlagNames, attempt: (read: () => void) => void): GivenFlags {
  const source = readSource(path);
  const typed = parse(source, path, 'core') ?? {};
  if (!isObject(typed)) throw new UserError(`${path} must hold flags as "name: value" pairs`);
  const texts = parse(source, path, 'failsafe') as Record<string, RawValue>;
  const given = new GivenFlags();
  const keys = new Map<string, string>();
  const readKey = (key: string, value: unknown): void => {
    const [spelling = '', ...dotted] = key.trim().replace(/^-+/, '').split('.');
    const found = names.find(spelling.toLowerCase(), `key in ${path}`, (name) => `"${name}"`);
    if (found.name === 'config') throw new UserError(`${path} names another config file, which is not read`);
    const earlier = keys.get([found.name, ...dotted].join('.'));
    if (earlier) throw new UserError(`${path} sets one flag twice, as "${earlier}" and as "${key}"`);
    keys.set([found.name, ...dotted].join('.'), key);
    // A secret that was never filled in must not leave the server open.
    if (value === null && found.name === 'apiKey') throw new UserError(`"${key}" in ${path} has no value`);
    if (value === null) return;
    const isJson = found.flag.kind.shape === 'json' && (isObject(value) || dotted.length > 0);
    given.set(found, `"${key}" in ${path}`, dotted, isJson ? JSON.stringify(value) : (texts[key] as RawValue));
  };
  for (const [key, value] of Object.entries(typed)) attempt(() => readKey(key, value));
  return given;
}
