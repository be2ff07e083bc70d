// The types and the listed values that all of a branch's conditions allow.
import { isDeepStrictEqual } from 'node:util';
import { BOUNDS, SCHEMA_TYPES, type SchemaType } from '../../json/dialects.js';
import { parsePattern } from '../../json/pattern.js';
import { typeOf } from '../../json/schema.js';
import { type ExactJson, exactAt } from '../../json/spelling.js';
import { type Branch, type Condition, countsOf, valuesOf } from './branches.js';

/** A schema with no type allows any, but its author means the one that its keywords are about. */
const TELLING_KEYWORDS: Readonly<Partial<Record<SchemaType, readonly (keyof Condition)[]>>> = {
  object: ['properties', 'patternProperties', 'required', 'propertyNames'],
  array: ['prefixItems', 'minItems', 'maxItems'],
  string: ['pattern', 'minLength', 'maxLength'],
  number: [...BOUNDS, 'multipleOf'],
};

const allows = (types: readonly SchemaType[], type: SchemaType): boolean =>
  types.includes(type) || (type === 'integer' && types.includes('number'));

export function typesOf(branch: Branch): SchemaType[] {
  const stated = valuesOf(branch, 'type');
  const holds = (keyword: 'items' | 'additionalProperties'): boolean =>
    valuesOf(branch, keyword).some((held) => held !== true);
  const isMeant = (type: SchemaType): boolean =>
    (type === 'array' && holds('items')) ||
    (type === 'object' && holds('additionalProperties')) ||
    (TELLING_KEYWORDS[type] ?? []).some((keyword) => valuesOf(branch, keyword).length > 0);
  const meant = stated.length > 0 ? [] : SCHEMA_TYPES.filter(isMeant);
  const types = meant.length > 0 ? meant : SCHEMA_TYPES.filter((type) => stated.every((names) => allows(names, type)));
  return types.filter((type) => type !== 'integer' || !types.includes('number'));
}

const isAmong = (values: readonly unknown[], value: unknown): boolean =>
  typeof value === 'object' ? values.some((other) => isDeepStrictEqual(other, value)) : values.includes(value);

/** By the keywords that are met beside a list of values. The check at the end knows the others. */
export function admits(branch: Branch, value: unknown, known?: readonly unknown[]): boolean {
  const type = Number.isInteger(value) ? 'integer' : typeOf(value);
  const fitsString = (text: string): boolean => {
    const [[min, max], { length }] = [countsOf(branch, 'Length'), [...text]];
    return (
      min <= length && length <= max && valuesOf(branch, 'pattern').every((source) => parsePattern(source).test(text))
    );
  };
  const fitsNumber = (number: number, { minimum = number, maximum = number, ...open }: Condition): boolean =>
    minimum <= number &&
    number <= maximum &&
    number > (open.exclusiveMinimum ?? Number.NEGATIVE_INFINITY) &&
    number < (open.exclusiveMaximum ?? Number.POSITIVE_INFINITY);
  return (
    valuesOf(branch, 'type').every((types) => allows(types, type)) &&
    valuesOf(branch, 'enum').every((values) => values === known || isAmong(values, value)) &&
    !valuesOf(branch, 'excluded').some((values) => isAmong(values, value)) &&
    (typeof value !== 'string' || fitsString(value)) &&
    (typeof value !== 'number' || branch.every((condition) => fitsNumber(value, condition)))
  );
}

/** The members of `values` that fit, as they were written. */
export function admitted(branch: Branch, values: readonly unknown[]): ExactJson[] {
  return values.flatMap((value, at) => (admits(branch, value, values) ? [exactAt(values, String(at))] : []));
}

/** Absent if the branch does not list its values. */
export function listedValues(branch: Branch): ExactJson[] | undefined {
  const [values] = valuesOf(branch, 'enum');
  return values && admitted(branch, values);
}
