import { type Grammar, mapChildren, type SchemaSource } from '../grammar.js';
import { readEbnf } from './ebnf.js';
import { regexGrammar } from './regex.js';

/** Replaces each regex and EBNF by what it stands for, and each schema by what `ofSchema` gives. */
export function expandSources(grammar: Grammar, ofSchema: (source: SchemaSource) => Grammar): Grammar {
  const expand = (part: Grammar): Grammar => {
    if (part.kind === 'schema') return ofSchema(part);
    if (part.kind === 'regex') return regexGrammar(part.source);
    if (part.kind === 'ebnf' || part.kind === 'gbnf') return readEbnf(part.source, part.kind);
    return part.kind === 'choice' || part.kind === 'structuralTag' ? expand(part.item) : mapChildren(part, expand);
  };
  return expand(grammar);
}
