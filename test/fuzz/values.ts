// Seeded JSON for fuzzing: mostly what a schema asks for, at its edges, and now and then anything else.
import type { Random } from '../support/random.js';

export const ROUNDS_FACTOR = process.env.OCTAVO_TEST_FULL ? 4 : 1;

const NUMBERS: readonly number[] = [0, 1, 2, 3, -1, 0.5, 20, 1000, 2 ** 31, 2 ** 53, -(2 ** 63), 1e308, 5e-324];
const TEXTS: readonly string[] = [
  '',
  'a',
  'Hi there',
  '\0',
  '\ud800',
  '🙂',
  '__proto__',
  'constructor',
  '7',
  '-1',
  '{',
  '{"a":1}',
  '{{ x',
  '<think>',
  '(a*)*',
  'x'.repeat(300),
];

export const pick = <T>(random: Random, items: readonly T[]): T => items[random.below(items.length)] as T;

const several = <T>(random: Random, make: () => T): T[] => Array.from({ length: random.below(4) }, make);

export function anyValue(random: Random, depth: number = 2): unknown {
  const kind = random.below(depth > 0 ? 6 : 4);
  if (kind === 0) return pick(random, [null, true, false]);
  if (kind === 1) return pick(random, NUMBERS);
  if (kind <= 3) return pick(random, TEXTS);
  const items = several(random, () => anyValue(random, depth - 1));
  return kind === 4 ? items : Object.fromEntries(items.map((item) => [pick(random, TEXTS), item]));
}

export interface Schema {
  readonly type?: string | readonly string[];
  readonly const?: unknown;
  readonly enum?: readonly unknown[];
  readonly anyOf?: readonly Schema[];
  readonly items?: Schema;
  readonly properties?: Readonly<Record<string, Schema>>;
  readonly required?: readonly string[];
  readonly minimum?: number;
  readonly maximum?: number;
}

/** Few optional fields are set at once, so that most bodies pass the schema and reach the code behind it. */
export function valueFor(random: Random, schema: Schema): unknown {
  if (random.below(40) === 0) return anyValue(random);
  if ('const' in schema) return schema.const;
  if (schema.enum) return pick(random, schema.enum);
  if (schema.anyOf) return valueFor(random, pick(random, schema.anyOf));
  const type = pick(random, [schema.type].flat());
  if (type === 'null') return null;
  if (type === 'boolean') return random.below(2) === 0;
  if (type === 'string') return pick(random, TEXTS);
  if (type === 'array') return several(random, () => valueFor(random, schema.items ?? {}));
  if (type === 'number' || type === 'integer')
    return pick(random, [schema.minimum ?? 1, schema.maximum ?? 2, pick(random, NUMBERS)]);
  if (!schema.properties) return anyValue(random);
  const fields = Object.entries(schema.properties);
  const chosen = fields.filter(([name]) => schema.required?.includes(name) || random.below(fields.length) < 3);
  return Object.fromEntries(chosen.map(([name, field]) => [name, valueFor(random, field)]));
}

/** Overwrites, inserts or removes a few bytes. */
export function mangled(random: Random, source: Uint8Array): Buffer {
  const bytes = [...source];
  for (let edits = 1 + random.below(3); edits > 0; edits--) {
    const byte = random.below(2) === 0 ? random.below(256) : pick(random, [...Buffer.from('{}[]":,&*!|>?-#\n\t %')]);
    bytes.splice(random.below(bytes.length + 1), random.below(3), ...(random.below(4) > 0 ? [byte] : []));
  }
  return Buffer.from(bytes);
}
