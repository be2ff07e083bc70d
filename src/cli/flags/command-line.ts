// Node's parser, between a pass that settles vLLM's spellings and one that gives lists and switches their words.
import { existsSync } from 'node:fs';
import { parseArgs } from 'node:util';
import { UserError } from '../../errors.js';
import { kebabCase } from '../../flags/flag.js';
import { toggle } from '../../flags/kinds.js';
import type { GivenFlags } from './given.js';
import type { FlagNames, FoundFlag } from './names.js';

const FLAG = /^(--?)([A-Za-z][^=.]*)([^=]*)/;

const spaced = (word: string): string => word.replace(/^-O(\d)$/, '-O=$1');

/** The name in a word that is a flag. */
export const spellingIn = (word: string): string | undefined => FLAG.exec(spaced(word))?.[2];

export const looksLikeModel = (word: string): boolean =>
  /\.gguf$|^[\w.-]+\/[\w.-]+-GGUF:/i.test(word) || (word.includes('/') && existsSync(word));

/** Sets the flags in `given`, and returns the other words. */
export function readCommandLine(words: readonly string[], names: FlagNames, given: GivenFlags): string[] {
  const flagAt = new Map<number, FoundFlag & { readonly path: string[] }>();
  const options: Record<string, { type: 'boolean' | 'string' }> = {};
  const end = words.indexOf('--');
  const args = words.map((word, at) => {
    if (end >= 0 && at > end) return word;
    return spaced(word).replace(FLAG, (_, dashes: string, spelling: string, dotted: string) => {
      const found = names.find(spelling, 'flag', (name) => (name === spelling ? dashes : '--') + name);
      flagAt.set(at, { ...found, path: dotted.split('.').slice(1) });
      options[found.name] = { type: found.flag.kind.shape === 'switch' ? 'boolean' : 'string' };
      return `--${found.name}`;
    });
  });
  const { tokens } = parseArgs({ args, options, strict: false, tokens: true });
  const nextIs = (fits: (word: string) => boolean): boolean =>
    tokens[0]?.kind === 'positional' && fits(tokens[0].value);
  const take = (): string => (tokens.shift() as { value: string }).value;
  const positionals: string[] = [];
  for (let token = tokens.shift(); token; token = tokens.shift()) {
    if (token.kind === 'positional') positionals.push(token.value);
    if (token.kind !== 'option') continue;
    const found = flagAt.get(token.index);
    if (!found) throw new UserError(`the flag ${token.rawName} is unknown`);
    const { shape, expected } = found.flag.kind;
    const label = `--${kebabCase(found.name)}`;
    let { value } = token;
    if (shape === 'switch') value ??= nextIs((word) => toggle.read(word) !== undefined) ? take() : 'true';
    if (value === undefined || (token.inlineValue === false && flagAt.has(token.index + 1)))
      throw new UserError(`${label} needs a value: ${expected}`);
    const list = [value];
    // A list stops before a model's path, or `--api-key KEY model.gguf` would serve the demo.
    while (shape === 'words' && !token.inlineValue && nextIs((word) => !looksLikeModel(word))) list.push(take());
    given.set(found, label, found.path, shape === 'words' ? list : value);
  }
  return positionals;
}
