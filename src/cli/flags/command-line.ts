// Node's parser, between a pass that settles vLLM's spellings and one that gives lists and switches their words.
import { existsSync } from 'node:fs';
import { parseArgs } from 'node:util';
import { UserError } from '../../errors.js';
import { kebabCase } from '../../flags/flag.js';
import { toggle } from '../../flags/kinds.js';
import type { GivenFlags } from './given.js';
import type { FlagNames } from './names.js';

const FLAG = /^(--?)([A-Za-z][^=.]*)([^=]*)/;

const looksLikeModel = (word: string): boolean =>
  /\.gguf$|^[\w.-]+\/[\w.-]+-GGUF:/i.test(word) || (word.includes('/') && existsSync(word));

/** Sets the flags in `given`, and returns the other words. */
export function readCommandLine(words: readonly string[], names: FlagNames, given: GivenFlags): string[] {
  const end = words.includes('--') ? words.indexOf('--') : words.length;
  const args = words.map((word, at) => (at < end ? word.replace(/^-O(\d)$/, '-O=$1') : word));
  const spelled = args.map((word, at) => {
    const [, dashes, spelling, dotted = ''] = (at < end && FLAG.exec(word)) || [];
    if (spelling === undefined) return undefined;
    const found = names.find(spelling, 'flag', (name) => (name === spelling ? dashes : '--') + name);
    args[at] = word.replace(FLAG, `--${found.name}`);
    return { ...found, path: dotted.split('.').slice(1) };
  });
  const valued = spelled.flatMap((found) => (found && found.flag.kind.shape !== 'switch' ? found.name : []));
  const options = Object.fromEntries(valued.map((name) => [name, { type: 'string' } as const]));
  const { tokens } = parseArgs({ args, options, strict: false, tokens: true });
  const positionals: string[] = [];
  const takeIf = (fits: (word: string) => boolean): string | undefined => {
    const [next] = tokens;
    return next?.kind === 'positional' && fits(next.value) && tokens.shift() ? next.value : undefined;
  };
  for (let token = tokens.shift(); token; token = tokens.shift()) {
    if (token.kind === 'positional') positionals.push(token.value);
    if (token.kind !== 'option') continue;
    const found = spelled[token.index];
    if (!found) throw new UserError(`the flag ${token.rawName} is unknown`);
    const { shape, expected } = found.flag.kind;
    const label = `--${kebabCase(found.name)}`;
    const { value = shape === 'switch' ? (takeIf((word) => toggle.read(word) !== undefined) ?? 'true') : undefined } =
      token;
    if (value === undefined || (token.inlineValue === false && spelled[token.index + 1]))
      throw new UserError(`${label} needs a value: ${expected}`);
    const values = [value];
    // A list stops before a model's path, or `--api-key KEY model.gguf` would serve the demo.
    while (shape === 'words' && !token.inlineValue) {
      const more = takeIf((word) => !looksLikeModel(word));
      if (more === undefined) break;
      values.push(more);
    }
    given.set(found, label, found.path, shape === 'words' ? values : value);
  }
  return positionals;
}
