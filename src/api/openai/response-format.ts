import * as Type from 'typebox/type';
import { ANY_OBJECT, either, type Grammar } from '../../text/grammar/grammar.js';
import { tryParseJson } from '../../text/json/parse.js';
import { isObject } from '../../text/json/spelling.js';
import { writeJson } from '../../text/json/write.js';
import { badRequest } from '../errors.js';
import { requireGrammarSize, schemaGrammar } from '../generation/output-format.js';
import { anyObject, flag, text } from '../schema.js';

const schema = () => Type.Optional(Type.Union([Type.String(), anyObject()]));
const choice = () => Type.Optional(Type.Array(Type.String(), { minItems: 1 }));

const ResponseFormat = Type.Object({
  type: Type.Enum(['text', 'json_object', 'json_schema', 'structural_tag']),
  json_schema: Type.Optional(Type.Object({ name: text(), schema: Type.Optional(anyObject()), strict: flag() })),
  format: Type.Optional(anyObject()),
  structures: Type.Optional(Type.Array(anyObject())),
  triggers: Type.Optional(Type.Array(Type.String())),
});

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
    }),
  ),
  guided_json: schema(),
  guided_regex: text(),
  guided_choice: choice(),
  guided_grammar: text(),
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
  const source = writeJson({ type: 'structural_tag', format: format ?? { type: 'triggered_tags', triggers, tags } });
  return { kind: 'structuralTag', source };
}

function fromResponseFormat(format: Type.Static<typeof ResponseFormat> | undefined): Grammar | undefined {
  if (format?.type === 'json_schema') return schemaGrammar(format.json_schema?.schema, 'response_format.json_schema');
  if (format?.type === 'structural_tag') return structuralTag(format, 'response_format');
  return format?.type === 'json_object' ? ANY_OBJECT : undefined;
}

/** The grammar that the request binds its answer to, if any. */
export function formatOf(body: FormatFields): Grammar | undefined {
  const param = body.response_format && body.response_format.type !== 'text' ? 'response_format' : 'structured_outputs';
  const {
    json = body.guided_json,
    regex = body.guided_regex,
    choice: choices = body.guided_choice,
    grammar = body.guided_grammar,
    structural_tag: tag,
    json_object: anyJson,
  } = body.structured_outputs ?? {};
  const candidates: (Grammar | false | undefined)[] = [
    fromResponseFormat(body.response_format),
    json !== undefined && schemaGrammar(json, param),
    anyJson && ANY_OBJECT,
    regex !== undefined && { kind: 'regex', source: regex },
    choices && either(choices),
    grammar !== undefined && { kind: 'ebnf', source: grammar },
    tag !== undefined && structuralTag(tryParseJson(tag), param),
  ];
  const [only, second] = candidates.filter((candidate) => typeof candidate === 'object');
  if (second) throw badRequest('give one output format, not several', param);
  return only && requireGrammarSize(only, param);
}
