import * as Type from 'typebox/type';
import type { ToolDefinition } from '../../text/parsers/types.js';
import { badRequest } from '../errors.js';
import { LIMITS, requireWithin } from '../limits.js';
import { anyObject, flag, text } from '../schema.js';

const PlainTool = Type.Object({
  type: Type.String(),
  name: text({ minLength: 1 }),
  description: text(),
  parameters: Type.Optional(anyObject()),
  strict: flag(),
  defer_loading: flag(),
  execution: text(),
  format: Type.Optional(Type.Object({ syntax: text(), definition: text() })),
});
type PlainTool = Type.Static<typeof PlainTool>;

export const Tool = Type.Object({ ...PlainTool.properties, tools: Type.Optional(Type.Array(PlainTool)) });
type Tool = Type.Static<typeof Tool>;

/** The name under which the model sees the client's search for tools. */
export const TOOL_SEARCH = 'tool_search';

/** How the client knows a tool that the model knows under a flat name. */
export interface ToolOrigin {
  readonly name: string;
  readonly namespace?: string | undefined;
  /** A custom tool takes free text, which the model writes as the argument `input`. */
  readonly type: 'function' | 'custom' | 'tool_search';
}

export function flatName(name: string, namespace: string | undefined): string {
  return namespace ? `${namespace.replace(/__$/, '')}__${name}` : name;
}

function definitionOf({ type, description, parameters, format }: PlainTool, name: string): ToolDefinition {
  if (type !== 'custom') return { name, description, parameters };
  const grammar = format?.definition && `It follows this ${format.syntax ?? ''} grammar:\n${format.definition}`;
  const input = { type: 'string', description: grammar };
  return { name, description, parameters: { type: 'object', properties: { input }, required: ['input'] } };
}

export interface FlatTools {
  readonly definitions: readonly ToolDefinition[];
  readonly origins: ReadonlyMap<string, ToolOrigin>;
  readonly strict: readonly string[];
}

interface FlatTool {
  readonly name: string;
  readonly tool: PlainTool;
  readonly origin: ToolOrigin;
}

/** Hosted tools, such as `web_search`, are skipped: nothing here could run them. */
function flatten(given: readonly Tool[]): FlatTool[] {
  return given.flatMap((outer, index) => {
    const namespace = outer.type === 'namespace' ? outer.name : undefined;
    return (outer.type === 'namespace' ? (outer.tools ?? []) : [outer]).flatMap((tool): FlatTool | [] => {
      const { type, execution, name = type === 'tool_search' ? TOOL_SEARCH : undefined } = tool;
      if (type !== 'function' && type !== 'custom' && (type !== 'tool_search' || execution !== 'client')) return [];
      if (name === undefined) throw badRequest(`tools[${index}].name is required`, `tools[${index}].name`);
      return { name: flatName(name, namespace), tool, origin: { name, namespace, type } };
    });
  });
}

export const flatNamesOf = (given: readonly Tool[]): string[] => flatten(given).map(({ name }) => name);

/**
 * `loaded` are those that the conversation has added. A deferred tool waits for that, or to be `named` in tool_choice,
 * unless the client has no search that could find it.
 */
export function flattenTools(given: readonly Tool[], loaded: readonly Tool[], named: readonly string[]): FlatTools {
  const [declared, wanted] = [flatten(given), new Set(named)];
  const hasSearch = declared.some(({ origin }) => origin.type === 'tool_search');
  const shown = declared.filter(({ name, tool }) => !(hasSearch && tool.defer_loading) || wanted.has(name));
  const tools = [...new Map([...shown, ...flatten(loaded)].map((flat) => [flat.name, flat])).values()];
  requireWithin(tools.length, LIMITS.tools, 'tools', 'tools');
  return {
    definitions: tools.map(({ name, tool }) => definitionOf(tool, name)),
    origins: new Map([...declared, ...tools].map(({ name, origin }) => [name, origin])),
    strict: tools.filter(({ tool }) => tool.strict).map(({ name }) => name),
  };
}
