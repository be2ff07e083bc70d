// A call's arguments in the formats that write each between markers.
import type { Schema } from '../../json/dialects.js';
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
import type { Branch } from './branches.js';
import type { JsonGrammars } from './json.js';
import { listedValues, typesOf } from './listed.js';
import { type MemberSyntax, membersGrammar } from './objects.js';
import { stringContent } from './strings.js';

const KEY_CHARACTER = characters(complement([[0, 0x20], ...charactersIn('<>"')]));
/** A key that the model makes up must be read back as it was written. */
const PLAIN_KEY = sequence(KEY_CHARACTER, repeated(sequence(optional(' '), KEY_CHARACTER)));
const OPENS_LIKE_JSON = sequence(characters(charactersIn('[{')), ANY_TEXT);

const NO_STRING = either([]);

const isAnyText = (content: Grammar): boolean =>
  content.kind === 'repeat' && content.item === ANY_CHARACTER && content.min === 0 && content.max === undefined;

/** The texts of `content` that have none of the characters. */
function avoiding(content: Grammar, taken: readonly Range[]): Grammar {
  if (content.kind === 'characters') return characters(without(content.ranges, taken));
  if (content.kind !== 'literal')
    return content.kind === 'not' ? content : mapChildren(content, (item) => avoiding(item, taken));
  return without(taken, complement(charactersIn(content.text))).length > 0 ? characters([]) : content;
}

/** A string as it is, through its end. */
function rawString(branch: Branch, layout: KeyedLayout, hasContainers: boolean, json: JsonGrammars): Grammar {
  const { valueEnd, padding = EMPTY } = layout;
  const ended = (content: Grammar): Grammar => lexeme(sequence(content, padding, valueEnd));
  const listed = listedValues(branch)?.filter((value) => typeof value === 'string');
  if (listed?.length) return ended(either(listed));
  if (listed || !typesOf(branch).includes('string')) return NO_STRING;
  const content = stringContent(branch, json.hasMatch);
  if (content.kind === 'never') return content;
  if (isAnyText(content)) return freeText([valueEnd], valueEnd);
  // Once the lexer has taken a bracket for the start of a string, it would not go back for an array.
  const exact = all([content, holdingNone([valueEnd]), ...(hasContainers ? [not(OPENS_LIKE_JSON)] : [])]);
  // The second allows nothing more. It is the usual case, in a form whose masks need no walk over the vocabulary.
  return hasContainers ? ended(exact) : either([ended(exact), ended(avoiding(content, firstCharactersOf([valueEnd])))]);
}

export function keyedArguments(schemas: readonly Schema[], layout: KeyedLayout, json: JsonGrammars): Grammar {
  const { keyBegin, keyEnd, stringBegin, jsonBegin, padding = EMPTY, valueEnd, tail } = layout;
  const syntax: MemberSyntax = {
    separator: EMPTY,
    close: EMPTY,
    member(key, valueSchemas) {
      const branches = json.branches.of(valueSchemas);
      const isContainer = (type: string): boolean => type === 'array' || type === 'object';
      const hasContainers = branches.some((branch) => !listedValues(branch) && typesOf(branch).some(isContainer));
      const value = json.anyOf(branches, (branch) =>
        either([
          sequence(jsonBegin, json.ofBranch(branch, false), padding, valueEnd),
          sequence(stringBegin, rawString(branch, layout, hasContainers, json)),
        ]),
      );
      const name = typeof key === 'string' ? key + keyEnd : lexeme(sequence(all([key, PLAIN_KEY]), keyEnd));
      return sequence(keyBegin, name, value, tail);
    },
  };
  return json.anyOf(json.branches.of(schemas), (branch) =>
    typesOf(branch).includes('object')
      ? membersGrammar(branch, syntax, json.branches, json.hasMatch)
      : never('the type of the arguments is not object'),
  );
}
