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
  format: Type.Optional(Type.Object({ syntax: text(), definition: text() })),
});
type PlainTool = Type.Static<typeof PlainTool>;

export const Tool = Type.Object({ ...PlainTool.properties, tools: Type.Optional(Type.Array(PlainTool)) });

/** How the client knows a tool that the model knows under a flat name. */
export interface ToolOrigin {
  readonly name: string;
  readonly namespace?: string | undefined;
  /** It takes free text, which the model writes as the argument `input`. */
  readonly custom: boolean;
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

/** Hosted tools, such as `web_search`, are skipped: nothing here could run them. */
export function flattenTools(given: readonly Type.Static<typeof Tool>[]): FlatTools {
  const definitions: ToolDefinition[] = [];
  const origins = new Map<string, ToolOrigin>();
  const strict: string[] = [];
  for (const [index, outer] of given.entries()) {
    const namespace = outer.type === 'namespace' ? outer.name : undefined;
    for (const tool of outer.type === 'namespace' ? (outer.tools ?? []) : [outer]) {
      if (tool.type !== 'function' && tool.type !== 'custom') continue;
      if (tool.name === undefined) throw badRequest(`tools[${index}].name is required`, `tools[${index}].name`);
      const name = flatName(tool.name, namespace);
      definitions.push(definitionOf(tool, name));
      if (tool.strict) strict.push(name);
      origins.set(name, { name: tool.name, namespace, custom: tool.type === 'custom' });
    }
  }
  requireWithin(definitions.length, LIMITS.tools, 'tools', 'tools');
  return { definitions, origins, strict };
}
