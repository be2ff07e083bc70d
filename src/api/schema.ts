// Shorthands for request schemas. A field that is null counts as absent, so none of them lists null.
import * as Type from 'typebox/type';
import type { JsonObject } from '../text/json/spelling.js';
import { badRequest } from './errors.js';

export const flag = () => Type.Optional(Type.Boolean());
export const text = (options?: Type.TStringOptions) => Type.Optional(Type.String(options));
export const number = (options?: Type.TNumberOptions) => Type.Optional(Type.Number(options));
export const integer = (options?: Type.TNumberOptions) => Type.Optional(Type.Integer(options));
export const anyObject = () => Type.Unsafe<JsonObject>({ type: 'object', additionalProperties: true });
export const tokenIds = (options?: Type.TArrayOptions) => Type.Array(Type.Integer(), options);
export const textOr = <Item extends Type.TSchema>(item: Item, options?: Type.TArrayOptions) =>
  Type.Union([Type.String(), Type.Array(item, options)]);
/** A field that is known only so that its use can be refused by name. */
export const unsupported = () => Type.Optional(Type.Unknown({ description: 'Not supported' }));

/** Refuses the first of `fields` that the body really uses. Clients also send them as false or empty. */
export function refuseUnsupported(body: JsonObject, fields: object, advice = ''): void {
  const isUsed = (value: unknown): boolean =>
    typeof value === 'object' ? Object.keys(value ?? {}).length > 0 : Boolean(value);
  const refused = Object.keys(fields).find((name) => isUsed(body[name]));
  if (refused) throw badRequest(`${refused} is not supported${advice}`, refused);
}
