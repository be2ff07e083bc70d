// A call's arguments in the formats that write each between markers.
import type { Schema, SchemaType } from '../../json/dialects.js';
import { typeOf } from '../../json/schema.js';
import { type ExactJson, ExactNumber } from '../../json/spelling.js';
import { charactersIn, complement, type Range, without } from '../characters.js';
import { firstCharactersOf, holdingNone } from '../free-text.js';
import {
  ANY_CHARACTER,
  ANY_TEXT,
  all,
  characters,
  EMPTY,
  either,
  freeText,
  type Grammar,
  type KeyedLayout,
  lexeme,
  mapChildren,
  never,
  not,
  optional,
  repeated,
  sequence,
} from '../grammar.js';
import { regexGrammar } from '../syntax/regex.js';
import type { Branch } from './branches.js';
import type { JsonGrammars } from './json.js';
import { typesOf } from './listed.js';
import { type MemberSyntax, membersGrammar } from './objects.js';
import { stringContent } from './strings.js';

const KEY_CHARACTER = characters(complement([[0, 0x20], ...charactersIn('<>"')]));
/** A key that the model makes up must be read back as it was written. */
const PLAIN_KEY = sequence(KEY_CHARACTER, repeated(sequence(optional(' '), KEY_CHARACTER)));
const BRACKET = characters(charactersIn('[{'));
const SCALAR = regexGrammar(String.raw`null|true|false|-?\d[\d.eE+-]*`);
const NO_STRING = either([]);

const typeOfExact = (value: ExactJson): SchemaType => (value instanceof ExactNumber ? 'number' : typeOf(value));

/** The texts of `content` that have none of the characters. */
function avoiding(content: Grammar, taken: readonly Range[]): Grammar {
  if (content.kind === 'characters') return characters(without(content.ranges, taken));
  if (content.kind === 'not') return content;
  if (content.kind !== 'literal') return mapChildren(content, (item) => avoiding(item, taken));
  return without(taken, complement(charactersIn(content.text))).length > 0 ? characters([]) : content;
}

/** A string as it is, through its end. `types` are all those that may stand in its place. */
function rawString(branch: Branch, layout: KeyedLayout, types: readonly SchemaType[], json: JsonGrammars): Grammar {
  const { valueEnd, padding = EMPTY } = layout;
  const ended = (content: Grammar): Grammar => lexeme(sequence(content, padding, valueEnd));
  const listed = json.listed.of(branch)?.filter((value) => typeof value === 'string');
  if (listed?.length) return ended(either(listed));
  if (listed || !typesOf(branch).includes('string')) return NO_STRING;
  const content = stringContent(branch, json.hasMatch, json.dropped);
  if (content.kind === 'never') return content;
  const rest = freeText([valueEnd], valueEnd);
  const minLength =
    content.kind === 'repeat' && content.item === ANY_CHARACTER && content.max === undefined ? content.min : undefined;
  if (minLength === 0) return rest;
  const firsts = firstCharactersOf([valueEnd]);
  // Once the lexer has read on into a string, it would not go back for the JSON that started the same way.
  const hasContainers = types.includes('array') || types.includes('object');
  const jsonStarts = [
    ...(hasContainers ? [BRACKET] : []),
    ...(types.some((type) => type !== 'string') ? [sequence(SCALAR, characters(firsts))] : []),
  ];
  const exact = ended(
    all([content, holdingNone([valueEnd]), ...jsonStarts.map((start) => not(sequence(start, ANY_TEXT)))]),
  );
  if (hasContainers) return exact;
  // This allows nothing more. It is the usual case, in a form whose masks need no walk over the vocabulary.
  const usual = minLength
    ? lexeme(sequence(avoiding(repeated(ANY_CHARACTER, minLength, minLength), firsts), rest))
    : ended(avoiding(content, firsts));
  return either([usual, exact]);
}

export function keyedArguments(schemas: readonly Schema[], layout: KeyedLayout, json: JsonGrammars): Grammar {
  const { keyBegin, keyEnd, stringBegin, jsonBegin, padding = EMPTY, valueEnd, tail } = layout;
  const syntax: MemberSyntax = {
    separator: EMPTY,
    close: EMPTY,
    member(key, valueSchemas) {
      const branches = json.branches.of(valueSchemas);
      const types = branches.flatMap((branch) => json.listed.of(branch)?.map(typeOfExact) ?? typesOf(branch));
      const value = json.anyOf(branches, (branch) =>
        either([
          sequence(jsonBegin, json.ofBranch(branch, false), padding, valueEnd),
          sequence(stringBegin, rawString(branch, layout, types, json)),
        ]),
      );
      const name = typeof key === 'string' ? key + keyEnd : lexeme(sequence(all([key, PLAIN_KEY]), keyEnd));
      return sequence(keyBegin, name, value, tail);
    },
  };
  return json.anyOf(json.branches.of(schemas), (branch) =>
    typesOf(branch).includes('object')
      ? membersGrammar(branch, syntax, json)
      : never('the type of the arguments is not object'),
  );
}
