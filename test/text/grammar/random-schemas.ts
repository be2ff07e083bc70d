// Seeded schemas of draft 2020-12.
import type { Random } from '../../support/random.js';

type Node = Record<string, unknown>;

const NAMES = ['a', 'ab', 'é "q"', '2', 'constructor'];
const PATTERNS = [
  '^[a-c]+$',
  'a',
  '^\\d{2}-\\w?$',
  '^(?!a)[ab]*$',
  '(^x|y$)',
  '^[^a]{1,3}$',
  '^\\p{Lu}.$',
  '^["\\\\\\t]+$',
];
const FORMATS = [
  'date',
  'time',
  'date-time',
  'duration',
  'email',
  'uuid',
  'ipv4',
  'ipv6',
  'uri',
  'json-pointer',
  'byte',
];
const VALUES = [null, true, 0, 1, 10, -2.5, '', 'a', 'a"\n', '好', [], [1, 'a'], { a: { b: null } }];

export class RandomSchemas {
  /** `hard` adds the keywords that only the check at the end can hold a reply to. */
  constructor(
    private readonly random: Random,
    private readonly hard: boolean,
  ) {}

  document(root: 'any' | 'object' = 'any'): Node {
    const tree = { type: 'object', properties: { next: { $ref: '#/$defs/tree' }, leaf: this.scalar() } };
    return { ...(root === 'any' ? this.node(2) : this.object(2)), $defs: { tree, shared: this.scalar() } };
  }

  private pick<T>(items: readonly T[]): T {
    return items[this.random.below(items.length)] as T;
  }

  private some<T>(items: readonly T[]): T[] {
    return this.random.shuffled(items).slice(0, 1 + this.random.below(3));
  }

  /** Each of the keywords, one time in three. */
  private maybe(keywords: Record<string, () => unknown>): Node {
    const chosen = Object.entries(keywords).filter(() => this.random.below(3) === 0);
    return Object.fromEntries(chosen.map(([keyword, make]) => [keyword, make()]));
  }

  private counts(counted: string): Node {
    const min = this.random.below(3);
    return this.maybe({ [`min${counted}`]: () => min, [`max${counted}`]: () => min + this.random.below(4) });
  }

  private scalar(): Node {
    const low = this.pick([-120, -1, -0.25, 0, 0.1, 0.15, 1, 100]);
    const high = low + this.pick([0.1, 0.8, 1, 20, 1000]);
    return this.pick<() => Node>([
      () => ({ type: this.pick(['boolean', 'null', ['boolean', 'null']]) }),
      () => ({ enum: this.some(VALUES) }),
      () => ({ const: this.pick(VALUES) }),
      () => ({ type: 'string', format: this.pick(FORMATS) }),
      () => ({ type: 'string', ...this.counts('Length') }),
      () => ({ type: 'string', pattern: this.pick(PATTERNS), ...this.counts('Length') }),
      ...['number', 'integer'].map((type) => () => ({
        type,
        [this.pick(['minimum', 'exclusiveMinimum', 'title'])]: low,
        [this.pick(['maximum', 'exclusiveMaximum', 'title'])]: high,
        ...this.maybe({ multipleOf: () => this.pick([0.25, 0.5, 2, 7]) }),
      })),
    ])();
  }

  private object(depth: number): Node {
    const inner = (): Node => this.node(depth - 1);
    const names = this.some(NAMES);
    const required = (): Node => ({ required: [this.pick(names)] });
    return {
      type: 'object',
      properties: Object.fromEntries(names.map((name) => [name, inner()])),
      ...this.maybe({ required: () => this.some(names), additionalProperties: () => this.pick([false, inner()]) }),
      ...this.pick<() => Node>([
        () => ({}),
        () => this.maybe({ minProperties: () => 1, maxProperties: () => 2 }),
        () => ({ patternProperties: { '^x': inner() } }),
        () => ({ propertyNames: { maxLength: 2 } }),
        () => ({ oneOf: [required(), required()] }),
        () => ({ not: required() }),
        () => ({ dependentRequired: { [this.pick(names)]: [this.pick(NAMES)] } }),
        // biome-ignore lint/suspicious/noThenProperty: it is a keyword of JSON Schema.
        () => ({ if: required(), then: required(), else: { properties: { other: inner() }, required: ['other'] } }),
        () => ({ allOf: [{ properties: { [this.pick(NAMES)]: inner() } }] }),
      ])(),
    };
  }

  private node(depth: number): Node {
    if (depth === 0) return this.scalar();
    const inner = (): Node => this.node(depth - 1);
    const hard: (() => Node)[] = [
      () => ({ oneOf: [inner(), inner()] }),
      () => ({ ...inner(), not: inner() }),
      () => ({ type: 'array', items: { enum: [1, 2] }, uniqueItems: true }),
      () => ({ type: 'array', items: { type: 'boolean' }, contains: { const: true }, maxContains: 1 }),
      () => ({ type: 'string', pattern: this.pick(['^([ab])\\1$', '^[ab]{2}(?<!b)$']) }),
    ];
    return this.pick<() => Node>([
      () => this.scalar(),
      () => this.object(depth),
      () => ({
        type: 'array',
        items: inner(),
        ...this.counts('Items'),
        ...this.maybe({ prefixItems: () => [inner()] }),
      }),
      () => ({ anyOf: [inner(), inner()] }),
      () => ({ $ref: this.pick(['#/$defs/tree', '#/$defs/shared']) }),
      ...(this.hard ? hard : []),
    ])();
  }
}
