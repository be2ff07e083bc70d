import { Ajv2020, type ErrorObject, type FuncKeywordDefinition } from 'ajv/dist/2020.js';
import { decimalAt, isMultiple } from './decimal.js';
import type { SchemaNode } from './dialects.js';
import { CHECKED_FORMATS } from './formats.js';
import { JsonError, parseJson, tryParseJson } from './parse.js';
import { parsePattern } from './pattern.js';

/** Says what is wrong with a text of JSON, if anything. */
export type Validator = (json: string) => string | undefined;

const MAX_NAMED = 8;

/** In decimal, since 15.29 / 0.01 is not whole in binary. */
const MULTIPLE_OF: FuncKeywordDefinition = {
  keyword: 'multipleOf',
  type: 'number',
  errors: false,
  error: { message: ({ schema }) => `must be a multiple of ${schema}` },
  validate: (_: number, value: number, node?: object, place?: { parentData: object; parentDataProperty: unknown }) =>
    Number.isFinite(value) &&
    isMultiple(
      decimalAt(place?.parentData ?? {}, String(place?.parentDataProperty)),
      decimalAt(node ?? {}, 'multipleOf'),
    ),
};

/** The first fault of each keyword. */
function describe(errors: readonly ErrorObject[]): string {
  const firsts = new Map<string, ErrorObject>();
  for (const error of errors) if (!firsts.has(error.keyword)) firsts.set(error.keyword, error);
  const faults = [...firsts.values()].slice(-MAX_NAMED).map(({ keyword, instancePath, message }) => {
    const place = instancePath.slice('/0'.length, 200) || 'the top';
    return `${keyword} at ${place} (${message?.slice(0, 200)})`;
  });
  return `it fails ${faults.join(', ')}`;
}

/** A pattern or a huge value can make a validator slow, so it needs a thread and a deadline. */
export function validatorOf({ $defs, ...root }: SchemaNode): Validator {
  const regExp = Object.assign((pattern: string) => parsePattern(pattern), { code: 'parsePattern' });
  const ajv = new Ajv2020({
    strict: false,
    meta: false,
    validateSchema: false,
    logger: false,
    allErrors: true,
    ownProperties: true,
    inlineRefs: false,
    formats: CHECKED_FORMATS,
    code: { regExp, optimize: false },
  });
  // The value goes in a list, which keeps the digits of one that is a number.
  const validate = ajv.removeKeyword('multipleOf').addKeyword(MULTIPLE_OF).compile({ $defs, items: root });
  return (json) => {
    try {
      const value = parseJson(json);
      return validate(typeof value === 'number' ? tryParseJson(`[${json}]`) : [value])
        ? undefined
        : describe(validate.errors ?? []);
    } catch (error) {
      if (error instanceof JsonError) return `it is not JSON: ${error.message}`;
      throw error;
    }
  };
}
