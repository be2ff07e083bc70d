import * as Type from 'typebox/type';
import { ANY_OBJECT, either, type Grammar } from '../../text/grammar/grammar.js';
import { readStructuralTag } from '../../text/grammar/syntax/structural-tag.js';
import { tryParseJson } from '../../text/json/parse.js';
import { isObject } from '../../text/json/spelling.js';
import { badRequest } from '../errors.js';
import { readGrammar, schemaGrammar } from '../generation/output-format.js';
import { anyObject, flag, refuseUnsupported, text, unsupported } from '../schema.js';

const schema = () => Type.Optional(Type.Union([Type.String(), anyObject()]));
const choice = () => Type.Optional(Type.Array(Type.String(), { minItems: 1 }));

const ResponseFormat = Type.Object({
  type: Type.Enum(['text', 'json_object', 'json_schema', 'structural_tag']),
  json_schema: Type.Optional(Type.Object({ name: text(), schema: Type.Optional(anyObject()), strict: flag() })),
  schema: Type.Optional(anyObject()),
  format: Type.Optional(anyObject()),
  structures: Type.Optional(Type.Array(anyObject())),
  triggers: Type.Optional(Type.Array(Type.String())),
});

const SPACING = { whitespace_pattern: unsupported(), guided_whitespace_pattern: unsupported() };

export const FORMAT_FIELDS = {
  response_format: Type.Optional(ResponseFormat),
  structured_outputs: Type.Optional(
    Type.Object({
      json: schema(),
      json_object: flag(),
      regex: text(),
      choice: choice(),
      grammar: text(),
      structural_tag: text(),
      whitespace_pattern: SPACING.whitespace_pattern,
    }),
  ),
  guided_json: schema(),
  guided_regex: text(),
  guided_choice: choice(),
  guided_grammar: text(),
  guided_whitespace_pattern: SPACING.guided_whitespace_pattern,
  structural_tag: text(),
  // llama.cpp's.
  grammar: text(),
  json_schema: schema(),
};
type FormatFields = Type.Static<Type.TObject<typeof FORMAT_FIELDS>>;

/** Takes the present form, with `format`, and the older one, with `structures` and `triggers`. */
function structuralTag(given: unknown, param: string): Grammar {
  const { format, structures, triggers } = isObject(given) ? given : {};
  if (!isObject(format) && !(Array.isArray(structures) && structures.every(isObject))) {
    throw badRequest('a structural tag needs format, or structures and triggers', param);
  }
  const tags = (Array.isArray(structures) ? structures : []).map(({ begin, schema, end }) => ({
    type: 'tag',
    begin,
    content: { type: 'json_schema', json_schema: schema },
    end,
  }));
  return readGrammar(param, () =>
    readStructuralTag(isObject(format) ? format : { type: 'triggered_tags', triggers, tags }),
  );
}

/** llama.cpp takes `schema` directly in the format, under either type. */
function fromResponseFormat(format: Type.Static<typeof ResponseFormat> | undefined): Grammar | undefined {
  if (format?.type === 'structural_tag') return structuralTag(format, 'response_format');
  if (format?.type === 'json_schema') {
    return schemaGrammar(format.json_schema?.schema ?? format.schema, 'response_format.json_schema');
  }
  if (format?.type !== 'json_object') return undefined;
  return format.schema ? schemaGrammar(format.schema, 'response_format.schema') : ANY_OBJECT;
}

/** The grammar that the request binds its answer to, if any. `own` is from a field of the route's own. */
export function formatOf(body: FormatFields, own?: Grammar): Grammar | undefined {
  for (const holder of [body, body.structured_outputs ?? {}]) refuseUnsupported(holder, SPACING);
  const param = body.response_format && body.response_format.type !== 'text' ? 'response_format' : 'structured_outputs';
  const {
    json = body.guided_json,
    regex = body.guided_regex,
    choice: choices = body.guided_choice,
    grammar = body.guided_grammar,
    structural_tag: tag = body.structural_tag,
    json_object: anyJson,
  } = body.structured_outputs ?? {};
  const candidates: (Grammar | false | undefined)[] = [
    own,
    fromResponseFormat(body.response_format),
    json !== undefined && schemaGrammar(json, param),
    anyJson && ANY_OBJECT,
    regex !== undefined && { kind: 'regex', source: regex },
    choices && { kind: 'choice', item: either(choices) },
    grammar !== undefined && { kind: 'ebnf', source: grammar },
    tag !== undefined && structuralTag(tryParseJson(tag), param),
    // llama.cpp's clients send an empty grammar for none.
    body.grammar ? { kind: 'gbnf', source: body.grammar } : undefined,
    body.json_schema !== undefined && schemaGrammar(body.json_schema, 'json_schema'),
  ];
  const [only, second] = candidates.filter((candidate) => typeof candidate === 'object');
  if (second) throw badRequest('give one output format, not several', param);
  return only && readGrammar(body.grammar ? 'grammar' : param, () => only);
}
