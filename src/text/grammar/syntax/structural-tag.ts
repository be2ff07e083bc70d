// Reads the formats of a structural tag, as xgrammar defines them.
import { isObject, type JsonObject } from '../../json/spelling.js';
import { charactersIn } from '../characters.js';
import { dispatched } from '../free-text.js';
import {
  characters,
  EMPTY,
  either,
  type Grammar,
  type KeyedLayout,
  optional,
  refusal,
  repeated,
  sequence,
  sequenceOf,
} from '../grammar.js';
import { schemaSource } from './schema-source.js';

const BLANKS = repeated(characters(charactersIn(' \n\t')));
const QWEN_XML: KeyedLayout = {
  keyBegin: sequence(BLANKS, '<parameter='),
  keyEnd: '>',
  stringBegin: BLANKS,
  jsonBegin: BLANKS,
  padding: BLANKS,
  valueEnd: '</parameter>',
  tail: EMPTY,
};
/** One argument in that layout: its key and its value. */
export const QWEN_XML_ARGUMENT = /[ \n\t]*<parameter=([^>]*)>(.*?)<\/parameter>/sy;

/** A format that has no `type` is known by one of its fields. */
const TYPE_BY_FIELD: Readonly<Record<string, string>> = {
  begin: 'tag',
  value: 'const_string',
  json_schema: 'json_schema',
  elements: 'sequence',
  triggers: 'triggered_tags',
  separator: 'tags_with_separator',
};

function wrong(field: string, wanted: string): never {
  throw refusal(`${field} in a structural tag must be ${wanted}`);
}

function textAt(format: JsonObject, field: string): string {
  const text = format[field];
  return typeof text === 'string' ? text : wrong(field, 'a string');
}

function markersAt(format: JsonObject, field: string): string[] {
  const markers = format[field] ?? [];
  const isMarker = (marker: unknown): boolean => typeof marker === 'string' && marker !== '';
  return Array.isArray(markers) && markers.every(isMarker) ? markers : wrong(field, 'a list of strings, none empty');
}

function formatsAt(format: JsonObject, field: string): JsonObject[] {
  const formats = format[field];
  return Array.isArray(formats) && formats.length > 0 && formats.every(isObject)
    ? formats
    : wrong(field, 'a list of one format or more');
}

/** What closes a format: one of a tag's ends, the reply's end (`undefined`), or nothing (''), where more follows. */
type Ends = readonly (string | undefined)[];

const closing = (ends: Ends): Grammar => either(ends.map((end) => end ?? ''));

/** Free text has no end of its own. */
function closed(ends: Ends, type: string): Ends {
  return ends.includes('') ? wrong(type, 'last, or the last part of a tag that has an end') : ends;
}

/** From after the first `skipped` characters of its begin. */
function tagGrammar(tag: JsonObject, skipped: number, after: Ends): Grammar {
  const begin = textAt(tag, 'begin').slice(skipped);
  if (!isObject(tag.content)) return wrong('content', 'a format');
  if (tag.end === '') return sequence(begin, formatGrammar(tag.content, after));
  const ends = Array.isArray(tag.end) ? markersAt(tag, 'end') : [textAt(tag, 'end')];
  return sequence(begin, formatGrammar(tag.content, ends), closing(after));
}

const anyTag = (tags: readonly JsonObject[], skipped = 0): Grammar =>
  either(tags.map((tag) => tagGrammar(tag, skipped, [''])));

function triggeredTags(format: JsonObject, ends: Ends): Grammar {
  const [tags, markers] = [formatsAt(format, 'tags'), markersAt(format, 'triggers')];
  const begins = (tag: JsonObject, trigger: string): boolean => textAt(tag, 'begin').startsWith(trigger);
  if (tags.some((tag) => markers.filter((trigger) => begins(tag, trigger)).length !== 1)) {
    wrong('each begin', 'started by exactly one of the triggers');
  }
  const first = format.at_least_one ? anyTag(tags) : EMPTY;
  if (format.at_least_one && format.stop_after_first) return sequence(first, closing(ends));
  const triggers = markers.map((trigger): [string, Grammar] => {
    const started = tags.filter((tag) => begins(tag, trigger));
    return [trigger, anyTag(started, trigger.length)];
  });
  const [loops, excludes] = [!format.stop_after_first, markersAt(format, 'excludes')];
  return sequence(first, dispatched({ triggers, loops, ends: closed(ends, 'triggered_tags'), excludes }));
}

function separatedTags(format: JsonObject): Grammar {
  const tag = anyTag(formatsAt(format, 'tags'));
  const tags = format.stop_after_first ? tag : sequence(tag, repeated(sequence(textAt(format, 'separator'), tag)));
  return format.at_least_one ? tags : optional(tags);
}

function schemaGrammar({ json_schema: schema }: JsonObject, style: unknown): Grammar {
  if (!isObject(schema) && typeof schema !== 'boolean') return wrong('json_schema', 'a schema');
  if (style === 'json') return schemaSource(schema);
  if (style !== 'qwen_xml') return wrong('style', 'json or qwen_xml');
  return { ...schemaSource(schema), isArguments: true, layout: QWEN_XML };
}

/** The format, and then one of `ends`. */
function formatGrammar(format: JsonObject, ends: Ends): Grammar {
  const type = format.type ?? Object.entries(TYPE_BY_FIELD).find(([field]) => field in format)?.[1];
  const ended = (grammar: Grammar | string): Grammar => sequence(grammar, closing(ends));
  switch (type) {
    case 'const_string':
      return ended(textAt(format, 'value'));
    case 'regex':
      return ended({ kind: 'regex', source: textAt(format, 'pattern') });
    case 'grammar':
      return ended({ kind: 'ebnf', source: textAt(format, 'grammar') });
    case 'json_schema':
      return ended(schemaGrammar(format, format.style ?? 'json'));
    case 'qwen_xml_parameter':
      return ended(schemaGrammar(format, 'qwen_xml'));
    case 'any_text':
      return dispatched({
        triggers: [],
        loops: false,
        ends: closed(ends, 'any_text'),
        excludes: markersAt(format, 'excludes'),
      });
    case 'sequence':
      return sequenceOf(
        formatsAt(format, 'elements').map((element, at, { length }) =>
          formatGrammar(element, at === length - 1 ? ends : ['']),
        ),
      );
    case 'or':
      return either(formatsAt(format, 'elements').map((element) => formatGrammar(element, ends)));
    case 'tag':
      return tagGrammar(format, 0, ends);
    case 'triggered_tags':
      return triggeredTags(format, ends);
    case 'tags_with_separator':
      return ended(separatedTags(format));
    default:
      throw refusal(`a structural tag has no format of the type ${String(JSON.stringify(type)).slice(0, 80)}`);
  }
}

export function readStructuralTag(format: JsonObject): Grammar {
  return { kind: 'structuralTag', item: formatGrammar(format, [undefined]) };
}
