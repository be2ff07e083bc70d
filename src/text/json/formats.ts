import { fullFormats } from 'ajv-formats/dist/formats.js';

const whole = (source: string): RegExp => new RegExp(`^(?:${source})$`, 'u');

const DAY = String.raw`(0[13578]|1[02])-(0[1-9]|[12]\d|3[01])|(0[469]|11)-(0[1-9]|[12]\d|30)|02-(0[1-9]|1\d|2[0-8])`;
const FOURTH = '(0[48]|[2468][048]|[13579][26])';
const DATE = String.raw`(\d{4}-(${DAY})|(\d\d${FOURTH}|(00|${FOURTH})00)-02-29)`;
const CLOCK = String.raw`([01]\d|2[0-3]):[0-5]\d`;
const TIME = String.raw`${CLOCK}:[0-5]\d(\.\d{1,9})?(Z|[+-]${CLOCK})`;
const HOURS = String.raw`T(\d+H(\d+M)?(\d+S)?|\d+M(\d+S)?|\d+S)`;
const DAYS = String.raw`(\d+Y(\d+M)?(\d+D)?|\d+M(\d+D)?|\d+D)`;
const LABEL = String.raw`[a-zA-Z\d]([a-zA-Z\d-]{0,61}[a-zA-Z\d])?`;
const uriText = (more: string): string => String.raw`([\w.~!$&'()*+,;=${more}-]|%[\da-fA-F]{2})`;
const HOST = String.raw`(${uriText(':')}*@)?(${uriText('')}*|\[::1\])(:\d+)?`;
const QUERY = `${uriText(':@/?')}*`;
const PATH = `(//${HOST}|/?${uriText(':@')}+)(/${uriText(':@/')}*)?`;

/** Ajv's own expression, where it has one that a grammar can follow. */
const ofAjv = (...names: (keyof typeof fullFormats)[]): [string, RegExp][] =>
  names.map((name) => [name, fullFormats[name] as RegExp]);

/** The usual spellings of each format of strings. Every match is valid. */
export const STRING_FORMATS: ReadonlyMap<string, RegExp> = new Map([
  ['date', whole(DATE)],
  ['time', whole(TIME)],
  ['date-time', whole(`${DATE}T${TIME}`)],
  ['duration', whole(String.raw`P(${DAYS}(${HOURS})?|${HOURS}|\d+W)`)],
  ['hostname', whole(String.raw`${LABEL}(\.${LABEL})*`)],
  ['uri', whole(String.raw`[a-zA-Z][a-zA-Z\d+.-]*:${PATH}(\?${QUERY})?(#${QUERY})?`)],
  ['uuid', whole(String.raw`[\da-fA-F]{8}(-[\da-fA-F]{4}){3}-[\da-fA-F]{12}`)],
  ['byte', whole(String.raw`([a-zA-Z\d+/]{4})*([a-zA-Z\d+/]{2}(==|[a-zA-Z\d+/]=))?`)],
  ...ofAjv('email', 'ipv4', 'ipv6', 'uri-reference', 'uri-template', 'json-pointer', 'relative-json-pointer'),
]);

/** OpenAPI's signed integers, with their bits. */
export const INTEGER_FORMATS: ReadonlyMap<string, bigint> = new Map([
  ['int32', 32n],
  ['int64', 64n],
]);

/** The formats that a reply is validated against. Any other is an annotation. */
export const CHECKED_FORMATS = Object.fromEntries(
  Object.entries(fullFormats).filter(
    ([name]) => name === 'regex' || STRING_FORMATS.has(name) || INTEGER_FORMATS.has(name),
  ),
);
