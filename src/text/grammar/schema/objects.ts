// Which members an object may have, and in what order, however they are spelled.
import type { Schema } from '../../json/dialects.js';
import { parsePattern } from '../../json/pattern.js';
import { keysOf } from '../../json/spelling.js';
import { all, EMPTY, either, type Grammar, never, not, optional, repeated, rule, sequence } from '../grammar.js';
import { searchGrammar } from '../syntax/regex.js';
import { type Branch, type Branches, countsOf, hasKeyword, valuesOf } from './branches.js';
import type { ListedValues } from './listed.js';
import { type HasMatch, stringContent } from './strings.js';

export interface SchemaContext {
  readonly branches: Branches;
  readonly listed: ListedValues;
  readonly hasMatch: HasMatch;
}

export interface MemberSyntax {
  readonly separator: Grammar;
  readonly close: Grammar;
  /** `key` is a name, or a regular grammar of names. The value meets all of `schemas`. */
  member(key: string | Grammar, schemas: readonly Schema[]): Grammar;
}

interface Member {
  readonly grammar: Grammar;
  readonly isRequired: boolean;
}

/** With more patterns than this, a key may match only one of them. */
const MAX_OVERLAPPING = 3;
/** Past this many named members times the count, `minProperties` and `maxProperties` are left to the check at the end. */
const MAX_COUNTING_RULES = 2048;

/** What a value must meet under a key that `matches` those patterns, and that has `name` if it is a known one. */
function schemasFor(branch: Branch, matches: (pattern: string) => boolean, name?: string): Schema[] {
  const declared = branch.map(({ properties = {}, patternProperties = {} }) => [
    ...(name !== undefined && Object.hasOwn(properties, name) ? [properties[name] as Schema] : []),
    ...Object.entries(patternProperties).flatMap(([pattern, schema]) => (matches(pattern) ? [schema] : [])),
  ]);
  const schemas = declared.flatMap((own, at) => (own.length > 0 ? own : (branch[at]?.additionalProperties ?? [])));
  return schemas.length > 0 ? schemas : valuesOf(branch, 'unevaluatedProperties');
}

/** The sets of patterns that a key may match together. */
function combinationsOf(patterns: readonly string[]): string[][] {
  if (patterns.length > MAX_OVERLAPPING) return [[], ...patterns.map((pattern) => [pattern])];
  return Array.from({ length: 2 ** patterns.length }, (_, bits) => patterns.filter((_, at) => (bits >> at) & 1));
}

/** The named members in their order, then the others, and the close. Each rule stands for a count of members so far. */
function ordered(
  members: readonly Member[],
  other: Grammar | undefined,
  counts: readonly [number, number],
  syntax: MemberSyntax,
): Grammar {
  const { separator, close } = syntax;
  const allowed = !other && counts[1] >= members.length ? Number.POSITIVE_INFINITY : counts[1];
  const topOf = (needed: number, limit: number): number =>
    Math.min(members.length, Math.max(1, needed, Number.isFinite(limit) ? limit : 0));
  const isCounted = members.length * topOf(counts[0], allowed) <= MAX_COUNTING_RULES;
  const [min, max] = isCounted ? [counts[0], allowed] : [Math.min(1, counts[0]), Number.POSITIVE_INFINITY];
  const top = topOf(min, max);

  let rests = Array.from({ length: top + 1 }, (_, count): Grammar => {
    const [needed, room] = [Math.max(0, min - count), max - count];
    if (needed > (other ? room : 0)) return never('no set of properties fits minProperties');
    if (!other || room === 0) return close;
    if (count > 0) return sequence(repeated(sequence(separator, other), needed, room), close);
    const some = sequence(other, repeated(sequence(separator, other), Math.max(0, needed - 1), room - 1));
    return sequence(needed > 0 ? some : optional(some), close);
  });
  for (const { grammar, isRequired } of members.toReversed()) {
    const after = rests;
    rests = after.map((skipped, count) => {
      const rest =
        count < max ? (after[Math.min(count + 1, top)] as Grammar) : never('no set of properties fits maxProperties');
      const written = sequence(count > 0 ? separator : EMPTY, grammar, rest);
      return rule(isRequired ? written : either([written, skipped]));
    });
  }
  return rests[0] as Grammar;
}

export function membersGrammar(branch: Branch, syntax: MemberSyntax, context: SchemaContext): Grammar {
  const { branches, listed, hasMatch } = context;
  const keyBranches = branches.of(valuesOf(branch, 'propertyNames'));
  const [required, absent] = [new Set(valuesOf(branch, 'required').flat()), valuesOf(branch, 'absent')];
  const listedKeys = keyBranches.flatMap((keys) => listed.of(keys) ?? []).filter((key) => typeof key === 'string');
  const names = new Set([...valuesOf(branch, 'properties').flatMap(keysOf), ...listedKeys, ...required]);
  const patterns = new Map(
    valuesOf(branch, 'patternProperties')
      .flatMap(keysOf)
      .map((pattern) => [pattern, parsePattern(pattern)]),
  );

  const members: Member[] = [];
  for (const name of names) {
    const schemas = schemasFor(branch, (pattern) => patterns.get(pattern)?.test(name) === true, name);
    const isKey = keyBranches.some((keys) => listed.admitted(keys, [name]).length > 0);
    if (!absent.includes(name) && !schemas.includes(false) && isKey) {
      members.push({ grammar: rule(syntax.member(name, schemas)), isRequired: required.has(name) });
    } else if (required.has(name)) return never(`${JSON.stringify(name)} is required, and is not allowed`);
  }

  // Given the room, a model invents properties. So an object that declares some has others only if it asks for them.
  const counts = countsOf(branch, 'Properties');
  const isOpen =
    hasKeyword(branch, 'additionalProperties', 'unevaluatedProperties') ||
    (patterns.size === 0 && (!hasKeyword(branch, 'properties') || counts[0] > members.length));
  const freeKeys = keyBranches.filter((keys) => !listed.of(keys)).map((keys) => stringContent(keys, hasMatch));
  const taken = [...names, ...absent];
  const others = combinationsOf([...patterns.keys()]).flatMap((matched) => {
    const schemas = schemasFor(branch, (pattern) => matched.includes(pattern));
    if (freeKeys.length === 0 || schemas.includes(false) || (matched.length === 0 && !isOpen)) return [];
    const conditions = [...patterns].map(([pattern, expression]) =>
      matched.includes(pattern) ? searchGrammar(expression) : not(searchGrammar(expression)),
    );
    const key = all([either(freeKeys), ...conditions, ...(taken.length > 0 ? [not(either(taken))] : [])]);
    return patterns.size === 0 || hasMatch(key) ? [syntax.member(key, schemas)] : [];
  });
  return ordered(members, others.length > 0 ? rule(either(others)) : undefined, counts, syntax);
}
