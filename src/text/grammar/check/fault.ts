// What no grammar can enforce is found here, in the finished text.
import { LRUCache } from 'lru-cache';
import { readSchema } from '../../json/dialects.js';
import { jsonEnd, parseJson } from '../../json/parse.js';
import { type PropertyTypes, propertyTypes, toJson, typesOfProperty } from '../../json/schema.js';
import { type Validator, validatorOf } from '../../json/validate.js';
import type { Grammar, SchemaSource } from '../grammar.js';
import { expandSources } from '../syntax/sources.js';
import { QWEN_XML_ARGUMENT } from '../syntax/structural-tag.js';
import { Recognizer } from './recognizer.js';

export interface Check {
  /** A schema, for a text of JSON; or a structural tag. */
  readonly grammar: Grammar;
  readonly text: string;
  /** The model did not end the text itself. */
  readonly isCut: boolean;
}

const validators = new LRUCache<string, { readonly validate: Validator; readonly types: PropertyTypes }>({
  max: 1024,
  maxSize: 2 << 20,
  sizeCalculation: (_, source) => source.length,
  memoMethod(source) {
    const { schema, problem } = readSchema(parseJson(source));
    const validate = problem === undefined ? validatorOf(schema) : () => `it cannot be checked, since ${problem}`;
    return { validate, types: propertyTypes(schema) };
  },
});

/** The value that starts there, as JSON, and where it ends. */
function valueAt(text: string, start: number, { layout, source }: SchemaSource): [json: string, end: number] {
  if (!layout) {
    const end = jsonEnd(text, start) ?? text.length;
    return [text.slice(start, end), end];
  }
  const { types } = validators.memo(source);
  const members: string[] = [];
  const argument = new RegExp(QWEN_XML_ARGUMENT);
  let end = start;
  argument.lastIndex = start;
  for (let found = argument.exec(text); found; found = argument.exec(text)) {
    const [, key = '', value = ''] = found;
    members.push(`${JSON.stringify(key)}: ${toJson(value.trim(), typesOfProperty(types, key))}`);
    end = argument.lastIndex;
  }
  return [`{${members.join(', ')}}`, end];
}

function faultInTag({ grammar, text, isCut }: Check): string | undefined {
  let furthest = { start: -1, fault: 'it does not follow the structural tag' };
  const recognizer = new Recognizer(text, isCut, (schema, start) => {
    const [json, end] = valueAt(text, start, schema);
    const fault = validators.memo(schema.source).validate(json);
    if (fault !== undefined && start > furthest.start) furthest = { start, fault };
    return fault === undefined ? [end] : [];
  });
  return recognizer.accepts(expandSources(grammar, (schema) => schema)) ? undefined : furthest.fault;
}

/** Says what is wrong with the text, if anything, and names the keywords that it fails. */
export function faultOf(check: Check): string | undefined {
  const { grammar, text } = check;
  try {
    return grammar.kind === 'schema' ? validators.memo(grammar.source).validate(text) : faultInTag(check);
  } catch (error) {
    if (error instanceof RangeError) return 'it cannot be checked, since a $ref or a rule nests too deeply';
    // V8 finds that a pattern is too large only when it first runs.
    if (error instanceof SyntaxError) return 'it cannot be checked, since a pattern is too large';
    throw error;
  }
}
