import { type Document, isMap, isScalar, parseDocument } from 'yaml';
import { UserError } from '../../errors.js';
import { isObject } from '../../text/json/spelling.js';
import { readTextFile } from '../files.js';
import { GivenFlags } from './given.js';
import type { RawValue } from './kinds.js';
import { findFlag } from './names.js';

/** JSON is YAML too. The failsafe schema reads every scalar as text, so that a key such as 007 stays as it was typed. */
function parse(source: string, path: string, schema: 'core' | 'failsafe'): Document {
  const document = parseDocument(source, { schema, merge: true });
  const [error] = document.errors;
  if (error) throw new UserError(`${path} is not valid YAML or JSON: ${error.message.replace(/:?\n.*/s, '')}`);
  return document;
}

export function readConfigFile(path: string): GivenFlags {
  // No-break spaces come with settings that were copied from a web page.
  const source = readTextFile(path, 'the config file').replace(/(?<=^ *|:)\u00a0+/gm, (run) => ' '.repeat(run.length));
  const typed = parse(source, path, 'core');
  const given = new GivenFlags();
  if (typed.contents === null || (isScalar(typed.contents) && typed.contents.value === null)) return given;
  if (!isMap(typed.contents)) throw new UserError(`${path} must hold flags as "name: value" pairs`);
  const texts = parse(source, path, 'failsafe').toJS();
  const keys = new Map<string, string>();
  for (const [key, value] of Object.entries(typed.toJS())) {
    const [spelling = '', ...dotted] = key.trim().replace(/^-+/, '').split('.');
    const found = findFlag(spelling.toLowerCase(), `key in ${path}`, (name) => `"${name}"`);
    if (found.name === 'config') throw new UserError(`${path} names another config file, which is not read`);
    const earlier = keys.get([found.name, ...dotted].join('.'));
    if (earlier) throw new UserError(`${path} sets one flag twice, as "${earlier}" and as "${key}"`);
    keys.set([found.name, ...dotted].join('.'), key);
    if (value === null) continue;
    const isJson = found.flag.kind.shape === 'json' && (isObject(value) || dotted.length > 0);
    given.set(found, `"${key}" in ${path}`, dotted, isJson ? JSON.stringify(value) : (texts[key] as RawValue));
  }
  return given;
}
