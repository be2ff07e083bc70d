import type { Grammar } from '../../text/grammar/grammar.js';
import { unenforceableKeyword } from '../../text/grammar/keywords.js';
import { tryParseJson } from '../../text/json/parse.js';
import { isObject } from '../../text/json/spelling.js';
import { writeJson } from '../../text/json/write.js';
import { badRequest } from '../errors.js';
import { LIMITS, requireWithin } from '../limits.js';

export function requireGrammarSize(grammar: Grammar, param: string): Grammar {
  requireWithin(JSON.stringify(grammar).length, LIMITS.grammarCharacters, 'characters of grammar', param);
  return grammar;
}

/** `given` is a JSON schema, or the text of one. */
export function schemaGrammar(given: unknown, param: string): Grammar {
  const schema = typeof given === 'string' ? tryParseJson(given) : given;
  if (!isObject(schema)) throw badRequest(`${param} must hold a JSON schema, which is an object`, param);
  const grammar = requireGrammarSize({ kind: 'schema', source: writeJson(schema) }, param);
  const keyword = unenforceableKeyword(schema);
  if (keyword !== undefined) throw badRequest(`${param} uses ${keyword}, which cannot be enforced`, param);
  return grammar;
}
