import type { TLocalizedValidationError as Fault } from 'typebox/error';
import { Compile } from 'typebox/schema';
import type { TSchema } from 'typebox/type';
import { messageOf } from '../../errors.js';
import { parseJson } from '../../text/json/parse.js';
import { isObject, type JsonObject } from '../../text/json/spelling.js';
import { badRequest } from '../errors.js';

interface SchemaNode {
  readonly properties?: Readonly<Record<string, SchemaNode>>;
  readonly items?: SchemaNode;
  readonly anyOf?: readonly SchemaNode[];
}

/** Makes null mean absent in the fields that the schema knows. Free-form values, such as tools' schemas, keep theirs. */
function dropNulls(value: unknown, { properties, items, anyOf = [] }: SchemaNode): void {
  if (typeof value !== 'object') return;
  for (const variant of anyOf) dropNulls(value, variant);
  if (items && Array.isArray(value)) for (const item of value) dropNulls(item, items);
  if (!properties || !isObject(value)) return;
  for (const [key, property] of Object.entries(properties)) {
    if (value[key] === null) delete value[key];
    else dropNulls(value[key], property);
  }
}

function wording({ keyword, message, params }: Fault): string {
  const { allowedValues, limit } = params as { allowedValues?: unknown[]; limit?: number };
  if (allowedValues) return `must be one of ${allowedValues.join(', ')}`;
  if (keyword === 'maxItems') return `passes the limit of ${limit} items`;
  if (keyword === 'maxLength') return `passes the limit of ${limit} characters`;
  return limit === 1 && keyword.startsWith('min') && keyword !== 'minimum' ? 'must not be empty' : message;
}

/** Of the faults that a union gives, the deepest is in the variant that the client meant. */
function explain(faults: readonly Fault[]): never {
  const weight = ({ instancePath, keyword }: Fault): number =>
    2 * instancePath.split('/').length + Number(keyword !== 'type');
  const specific = faults.filter(({ keyword }) => keyword !== 'anyOf');
  const fault = specific.reduce((best, next) => (weight(next) > weight(best) ? next : best));
  const missing = (fault.params as { requiredProperties?: string[] }).requiredProperties?.[0];
  const steps = [...fault.instancePath.split('/').slice(1), ...(missing ? [missing] : [])];
  const param = steps.map((step, at) => (/^\d+$/.test(step) ? `[${step}]` : at === 0 ? step : `.${step}`)).join('');
  if (missing) throw badRequest(`${param} is required`, param);
  if (fault.keyword !== 'type') throw badRequest(`${param} ${wording(fault)}`, param);
  const variants = specific.filter(({ instancePath }) => instancePath === fault.instancePath);
  const types = new Set(variants.map(({ params }) => (params as { type: string }).type));
  throw badRequest(`${param} must be of type ${[...types].join(' or ')}`, param);
}

const VALIDATORS = new WeakMap<TSchema, ReturnType<typeof Compile>>();
const UTF8 = new TextDecoder('utf-8', { fatal: true });

/** The body's JSON, once it fits `schema`. No value is coerced. `bytes` is emptied. */
export function parseBody(bytes: ArrayBuffer, schema: TSchema): JsonObject {
  let body: unknown;
  try {
    const text = UTF8.decode(bytes);
    bytes.resize(0);
    body = parseJson(text);
  } catch (error) {
    throw badRequest(`the body cannot be read as JSON: ${messageOf(error)}`);
  }
  if (!isObject(body)) throw badRequest('the body must be a JSON object');
  dropNulls(body, schema as SchemaNode);
  const validator = VALIDATORS.get(schema) ?? Compile(schema);
  VALIDATORS.set(schema, validator);
  if (!validator.Check(body)) explain(validator.Errors(body)[1]);
  return body;
}
