import { readFileSync } from 'node:fs';
import { packagePath } from '../../src/package-root.js';
import type { Grammar, SchemaSource } from '../../src/text/grammar/grammar.js';
import { writeJson } from '../../src/text/json/write.js';
import { callsGrammar, TOOL_FORMATS, textWithCallsGrammar } from '../../src/text/parsers/formats.js';
import { writeCalls } from '../../test/support/text/calls.js';

export interface Case<Kind extends Grammar = Grammar> {
  readonly grammar: Kind;
  /** What a model might write under it. */
  readonly texts: readonly string[];
}

const TOOLS = 200;
const ROUNDS = 3;

export const schemaOf = (schema: unknown): SchemaSource => ({ kind: 'schema', source: writeJson(schema) });

/** Each line has a `schema` and its `valid` instances. */
export function realSchemas(jsonLines: string): Case<SchemaSource>[] {
  return jsonLines
    .trim()
    .split('\n')
    .map((line): { schema: unknown; valid: unknown[] } => JSON.parse(line))
    .map(({ schema, valid }) => ({ grammar: schemaOf(schema), texts: valid.map(writeJson) }));
}

/** No two are alike, so that nothing is compiled once for all. */
function plainTool(index: number): SchemaSource {
  const properties = {
    path: { type: 'string' },
    [`first_${index}`]: { type: 'integer', minimum: 0 },
    [`query_${index}`]: { type: 'string', maxLength: 255 },
    mode: { enum: ['read', 'write', `mode_${index}`] },
  };
  return schemaOf({ type: 'object', properties, required: ['path'] });
}

export function toolLists(real: readonly Case<SchemaSource>[]): [string, Grammar[]][] {
  const lists = (format: 'glm47' | 'hermes', toolAt: (index: number) => SchemaSource): Grammar[] =>
    Array.from({ length: ROUNDS }, (_, round) => {
      const tools = Array.from({ length: TOOLS }, (_, index) => [`tool_${round}_${index}`, toolAt(index)] as const);
      return callsGrammar(TOOL_FORMATS[format], new Map(tools), true);
    });
  const realTool = (index: number): SchemaSource => (real[index % real.length] as Case<SchemaSource>).grammar;
  return [
    [`${TOOLS} tools of four parameters, GLM`, lists('glm47', plainTool)],
    [`${TOOLS} tools of four parameters, Hermes`, lists('hermes', plainTool)],
    [`${TOOLS} tools with the real schemas, GLM`, lists('glm47', realTool)],
  ];
}

export function otherCases(): [string, Case][] {
  const prose = readFileSync(packagePath('docs/tuning.md'), 'utf8');
  const code = readFileSync(packagePath('src/text/parsers/scanner.ts'), 'utf8');
  // A p99 needs more masks than one text has.
  const pages = ['api', 'models', 'operations'].map((page) => readFileSync(packagePath(`docs/${page}.md`), 'utf8'));
  const words = prose.replace(/[^a-zA-Z]+/g, ' ');
  const call = (text: string): string => writeCalls('glm47', [{ name: 'write', arguments: { text } }]);
  const tool = (text: object): Map<string, SchemaSource> =>
    new Map([['write', schemaOf({ properties: { text: { type: 'string', ...text } } })]]);
  const list = String.raw`
    root ::= ("[" (root ("," root)*)? "]" | "\"" ([^"\\] | "\\" .)* "\"") [ \n]*`;
  return [
    [
      'Prose and code, beside a strict tool',
      { grammar: textWithCallsGrammar(TOOL_FORMATS.glm47, tool({})), texts: [prose + call(code)] },
    ],
    [
      'An argument with maxLength',
      {
        grammar: callsGrammar(TOOL_FORMATS.glm47, tool({ maxLength: 9999 }), true),
        texts: [prose, ...pages].map((text) => call(text.slice(0, 9000))),
      },
    ],
    [
      'Strings that reach a maxLength of 255',
      {
        grammar: schemaOf({ items: { type: 'string', maxLength: 255 } }),
        texts: [writeJson(prose.match(/.{1,255}/gsu))],
      },
    ],
    [
      'An argument with a pattern of words',
      { grammar: callsGrammar(TOOL_FORMATS.glm47, tool({ pattern: '^[a-zA-Z ]+$' }), true), texts: [call(words)] },
    ],
    [
      'A recursive GBNF grammar',
      { grammar: { kind: 'gbnf', source: list }, texts: [JSON.stringify(prose.split('\n'))] },
    ],
  ];
}
