import { UserError } from '../../errors.js';
import { type Grammar, partsOf } from '../../text/grammar/grammar.js';
import { schemaSource } from '../../text/grammar/syntax/schema-source.js';
import { tryParseJson } from '../../text/json/parse.js';
import { isObject } from '../../text/json/spelling.js';
import { badRequest } from '../errors.js';
import { LIMITS, requireWithin } from '../limits.js';

/** What `read` gives, within the limit. Its refusal becomes one of `param`. */
export function readGrammar(param: string, read: () => Grammar): Grammar {
  try {
    const grammar = read();
    requireWithin(JSON.stringify(grammar).length, LIMITS.grammarCharacters, 'characters of grammar', param);
    return grammar;
  } catch (error) {
    throw error instanceof UserError ? badRequest(error.message, param) : error;
  }
}

/** `given` is a JSON schema, or the text of one. */
export function schemaGrammar(given: unknown, param: string): Grammar {
  const schema = typeof given === 'string' ? tryParseJson(given) : given;
  if (!isObject(schema)) throw badRequest(`${param} must hold a JSON schema, which is an object`, param);
  return readGrammar(param, () => schemaSource(schema));
}

/** The format, if it has a schema to check the answer against. */
export function checkedFormat(format: Grammar | undefined): Grammar | undefined {
  return format && partsOf(format).some(({ kind }) => kind === 'schema') ? format : undefined;
}
