// Walks grammars on the test's own thread, over the demo model's vocabulary.
import { compile } from '../../../src/text/grammar/compile.js';
import type { Grammar, SchemaSource } from '../../../src/text/grammar/grammar.js';
import { hasBit } from '../../../src/text/matching/mask.js';
import { Matchers } from '../../../src/text/matching/matchers.js';
import { Vocabulary } from '../../../src/text/vocabulary.js';
import { DEMO_VOCABULARY } from '../../support/text/demo.js';

export const EOS = 1000;
const vocabulary = new Vocabulary(DEMO_VOCABULARY);
const IDS = DEMO_VOCABULARY.tokens.map((_, id) => id);
const byByte = new Map(
  IDS.filter((id) => vocabulary.bytesOf(id).length === 1).map((id) => [vocabulary.bytesOf(id)[0], id]),
);

export const matchers = new Matchers(vocabulary);

/** Text is a schema as it is written, for the digits that a double would lose. */
export const schema = (value: unknown): SchemaSource => ({
  kind: 'schema',
  source: typeof value === 'string' ? value : JSON.stringify(value),
});
export const larkOf = (grammar: Grammar): string => compile(JSON.stringify(grammar)).lark;
export const bytesOf = (text: string): number[] => [...Buffer.from(text)].map((byte) => byByte.get(byte) as number);

function walking<T>(lark: string, walk: (id: number) => T): T {
  matchers.open(0, lark);
  try {
    return walk(0);
  } finally {
    matchers.close(0);
  }
}

/** Those of `texts` that a model could write and then end. */
export function permitted(grammar: Grammar, texts: readonly string[]): string[] {
  const lark = larkOf(grammar);
  const takes = (id: number, token: number): boolean => {
    const isAllowed = hasBit(matchers.mask(id) as Int32Array, token);
    if (isAllowed) matchers.advance(id, [token]);
    return isAllowed;
  };
  return texts.filter((text) => walking(lark, (id) => [...bytesOf(text), EOS].every((token) => takes(id, token))));
}

/** Marks, digits and closing tags are favoured, so that texts have structure and come to an end. */
const WEIGHTS = IDS.map((id) => {
  const text = vocabulary.textOf(id);
  if (id === EOS || /^("|<\/.*>)$/.test(text)) return 600;
  return /^[,}\]]$/.test(text) ? 200 : /^[\d.\\[{-]$/.test(text) ? 20 : 1;
});

/** A random text of the grammar, or nothing if it has not ended after `limit` tokens. */
export function sample(lark: string, random: () => number, limit = 150): string | undefined {
  return walking(lark, (id) => {
    for (const tokens: number[] = []; tokens.length < limit; ) {
      const mask = matchers.mask(id) as Int32Array;
      const allowed = IDS.filter((token) => hasBit(mask, token));
      let left = random() * allowed.reduce((sum, token) => sum + (WEIGHTS[token] as number), 0);
      const token = allowed.find((each) => {
        left -= WEIGHTS[each] as number;
        return left < 0;
      }) as number;
      if (DEMO_VOCABULARY.endTokens.includes(token)) return vocabulary.decode(tokens);
      tokens.push(token);
      matchers.advance(id, [token]);
    }
    return undefined;
  });
}
