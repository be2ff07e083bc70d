// The types and the listed values that all of a branch's conditions allow.
import { isDeepStrictEqual } from 'node:util';
import { BOUNDS, SCHEMA_TYPES, type SchemaNode, type SchemaType } from '../../json/dialects.js';
import { typeOf } from '../../json/schema.js';
import { type ExactJson, exactAt } from '../../json/spelling.js';
import { type Validator, validatorOf } from '../../json/validate.js';
import { writeExact } from '../../json/write.js';
import { APPLIED_KEYWORDS, type Branch, type Condition, hasKeyword, valuesOf } from './branches.js';

/** A schema with no type allows any, but its author means the one that its keywords are about. */
const KEYWORDS_OF_TYPE: Readonly<Partial<Record<SchemaType, readonly (keyof Condition)[]>>> = {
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
    hasKeyword(branch, ...(KEYWORDS_OF_TYPE[type] ?? []));
  const meant = stated.length > 0 ? [] : SCHEMA_TYPES.filter(isMeant);
  const types = meant.length > 0 ? meant : SCHEMA_TYPES.filter((type) => stated.every((names) => allows(names, type)));
  return types.filter((type) => type !== 'integer' || !types.includes('number'));
}

const isAmong = (values: readonly unknown[], value: unknown): boolean =>
  typeof value === 'object' ? values.some((other) => isDeepStrictEqual(other, value)) : values.includes(value);

const COMPARED_KEYWORDS: readonly string[] = ['type', 'enum', 'excluded', ...APPLIED_KEYWORDS];

/** Picks, of the values that one schema lists, those that the keywords beside the list allow. */
export class ListedValues {
  private readonly validators = new WeakMap<Branch, Validator>();

  constructor(private readonly document: SchemaNode) {}

  /** Absent if the branch does not list its values. */
  of(branch: Branch): ExactJson[] | undefined {
    const [values] = valuesOf(branch, 'enum');
    return values && this.admitted(branch, values);
  }

  /** The members of `values` that fit, as they were written. */
  admitted(branch: Branch, values: readonly unknown[]): ExactJson[] {
    const [types, excluded] = [valuesOf(branch, 'type'), valuesOf(branch, 'excluded').flat()];
    const lists = valuesOf(branch, 'enum').filter((list) => list !== values);
    return values.flatMap((value, at) => {
      const type = Number.isInteger(value) ? 'integer' : typeOf(value);
      const isListed = lists.every((list) => isAmong(list, value)) && !isAmong(excluded, value);
      if (!isListed || !types.every((names) => allows(names, type))) return [];
      const exact = exactAt(values, String(at));
      // No other keyword is about these two types.
      return type === 'null' || type === 'boolean' || !this.validatorFor(branch)(writeExact(exact)) ? [exact] : [];
    });
  }

  /** For the branch's other keywords. Most lists have none, and making a validator takes milliseconds. */
  private validatorFor(branch: Branch): Validator {
    if (!this.validators.has(branch)) {
      const allOf = branch
        .map((condition) => Object.entries(condition).filter(([keyword]) => !COMPARED_KEYWORDS.includes(keyword)))
        .flatMap((entries) => (entries.length > 0 ? [Object.fromEntries(entries)] : []));
      this.validators.set(
        branch,
        allOf.length > 0 ? validatorOf({ $defs: this.document.$defs, allOf }) : () => undefined,
      );
    }
    return this.validators.get(branch) as Validator;
  }
}
