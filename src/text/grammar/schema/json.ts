// JSON schemas as grammars. llguidance reads schemas too, but only as whole JSON values, with open objects, and it
// refuses or mistakes too much (propertyNames, negative multiples, most oneOf). Here tools' own formats share the work.
import { type Schema, type SchemaNode, type SchemaType, TARGET } from '../../json/dialects.js';
import type { ExactJson } from '../../json/spelling.js';
import { writeExact } from '../../json/write.js';
import {
  EMPTY,
  either,
  type Grammar,
  lexeme,
  never,
  optional,
  type Rule,
  repeated,
  rule,
  sequence,
  sequenceOf,
} from '../grammar.js';
import { type Branch, Branches, countsOf, hasKeyword, valuesOf } from './branches.js';
import { ListedValues, typesOf } from './listed.js';
import { numberGrammar } from './numbers.js';
import { type MemberSyntax, membersGrammar, type SchemaContext } from './objects.js';
import { type HasMatch, quoted, stringContent } from './strings.js';

// Free whitespace lets a model write blanks for ever, so JSON is spaced as Python spaces it, on one line.
const [COMMA, COLON] = [sequence(', '), sequence(': ')];

/** Combinators at each level of a schema can multiply without end. */
const MAX_RULES = 50_000;

/** Each scalar and mark is a lexeme, as in any other value that may stand in the same place. */
function constant(value: ExactJson): Grammar {
  const list = (items: Grammar[]): Grammar =>
    sequenceOf(items.flatMap((item, at) => (at > 0 ? [COMMA, item] : [item])));
  if (Array.isArray(value)) return sequence('[', list(value.map(constant)), ']');
  if (!(value instanceof Map)) return sequence(writeExact(value));
  return sequence(
    '{',
    list([...value].map(([key, item]) => sequence(JSON.stringify(key), COLON, constant(item)))),
    '}',
  );
}

function constants(values: readonly ExactJson[]): Grammar {
  if (values.length === 0) return never('no value of enum or const fits');
  const ways = values.map(constant);
  const scalars = ways.filter(({ kind }) => kind === 'literal');
  return either([
    ...(scalars.length > 0 ? [lexeme(either(scalars))] : []),
    ...ways.filter(({ kind }) => kind !== 'literal'),
  ]);
}

/** A schema that is nothing but a reference is its target, which keeps recursion from making ever new lists. */
function resolved(schema: Schema): Schema {
  const seen = new Set<Schema>();
  let node = schema;
  while (typeof node === 'object' && !seen.has(node)) {
    seen.add(node);
    const isLone = Object.keys(node).length === 1 && node.allOf?.length === 1;
    node = node[TARGET]?.() ?? (isLone ? node.allOf?.[0] : undefined) ?? node;
  }
  return node;
}

/** Makes the grammars of the parts of one schema. */
export class JsonGrammars implements SchemaContext {
  readonly listed: ListedValues;
  readonly branches: Branches = new Branches();
  private readonly ids = new Map<SchemaNode, number>();
  private readonly rules = new Map<string, Rule>();
  private readonly syntax: MemberSyntax = {
    separator: COMMA,
    close: sequence('}'),
    member: (key, schemas) =>
      sequence(typeof key === 'string' ? JSON.stringify(key) : lexeme(quoted(key)), COLON, this.value(schemas)),
  };

  constructor(
    document: SchemaNode,
    readonly hasMatch: HasMatch,
    /** Given for an early form: it receives the bounds that are left out. */
    readonly dropped?: number[],
  ) {
    this.listed = new ListedValues(document);
  }

  /** The values that meet all of `schemas`. Where a keyword cannot be followed, some others too. */
  value(schemas: readonly Schema[]): Grammar {
    const all = [...new Set(schemas.map(resolved))];
    if (all.includes(false)) return never('a schema is false');
    const nodes = all.filter((schema) => typeof schema === 'object').filter((node) => Object.keys(node).length > 0);
    for (const node of nodes) if (!this.ids.has(node)) this.ids.set(node, this.ids.size);
    const key = nodes
      .map((node) => this.ids.get(node))
      .sort()
      .join();
    const known = this.rules.get(key);
    if (known) return known;
    if (this.rules.size === MAX_RULES) throw new RangeError(`a schema passes the limit of ${MAX_RULES} parts`);
    const made = rule(EMPTY);
    this.rules.set(key, made);
    made.item = this.anyOf(this.branches.of(nodes), (branch) => this.ofBranch(branch));
    return made;
  }

  anyOf(branches: readonly Branch[], grammarOf: (branch: Branch) => Grammar): Grammar {
    return branches.length > 0 ? either(branches.map(grammarOf)) : never('no choice of anyOf, oneOf or not is left');
  }

  /** `withStrings: false` leaves out the values that are strings. */
  ofBranch(branch: Branch, withStrings = true): Grammar {
    const listed = this.listed.of(branch)?.filter((value) => withStrings || typeof value !== 'string');
    if (listed) return constants(listed);
    const types = typesOf(branch).filter((type) => withStrings || type !== 'string');
    return types.length > 0 ? either(types.map((type) => this.ofType(branch, type))) : never('no type is left');
  }

  private ofType(branch: Branch, type: SchemaType): Grammar {
    if (type === 'null') return constants(this.listed.admitted(branch, [null]));
    if (type === 'boolean') return constants(this.listed.admitted(branch, [true, false]));
    if (type === 'string') return lexeme(quoted(stringContent(branch, this.hasMatch, this.dropped)));
    if (type === 'array') return this.array(branch);
    if (type === 'object') return sequence('{', membersGrammar(branch, this.syntax, this));
    return numberGrammar(branch, type === 'integer');
  }

  private array(branch: Branch): Grammar {
    const [min, limit] = countsOf(branch, 'Items');
    const tuples = valuesOf(branch, 'prefixItems');
    const placed = Math.max(0, ...tuples.map(({ length }) => length));
    const itemAt = (at: number): Grammar => {
      const schemas = branch.flatMap(({ prefixItems, items }) => prefixItems?.[at] ?? items ?? []);
      const isEvaluated = schemas.length > 0 || hasKeyword(branch, 'contains');
      return this.value(isEvaluated ? schemas : valuesOf(branch, 'unevaluatedItems'));
    };
    // A tuple, like an object, has more than it declares only if it asks for that.
    const asksForMore = hasKeyword(branch, 'items', 'unevaluatedItems', 'contains');
    const max = placed === 0 || asksForMore || min > placed ? limit : Math.min(limit, placed);
    if (min > max) return never('minItems is above maxItems');
    const heads = Math.min(max, Math.max(1, placed));
    let rest = max > heads ? repeated(sequence(COMMA, itemAt(placed)), Math.max(0, min - heads), max - heads) : EMPTY;
    for (let at = heads - 1; at >= 0; at--) {
      const items = sequence(at > 0 ? COMMA : EMPTY, itemAt(at), rest);
      rest = at < min ? items : rule(optional(items));
    }
    return sequence('[', rest, ']');
  }
}
