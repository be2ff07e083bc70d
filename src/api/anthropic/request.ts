import * as Type from 'typebox/type';
import type { ToolDefinition } from '../../text/parsers/types.js';
import type { Message } from '../../text/template/conversation.js';
import { badRequest, quoted } from '../errors.js';
import type { ChatInput, ChatPrompt } from '../generation/chat-job.js';
import { schemaGrammar } from '../generation/output-format.js';
import { seedOf } from '../generation/sampling.js';
import { SHARED_FIELDS, sharedFields, stopString } from '../generation-fields.js';
import { LIMITS, requireWithin } from '../limits.js';
import { FORMAT_FIELDS, formatOf } from '../openai/response-format.js';
import { anyObject, flag, integer, refuseUnsupported, text, textOr, unsupported } from '../schema.js';
import { systemMessages, TextBlock, Turn, toMessages, toolsNamedIn } from './history.js';

const Tool = Type.Object({
  type: text(),
  name: Type.String({ minLength: 1 }),
  description: text(),
  input_schema: Type.Optional(anyObject()),
  input_examples: Type.Optional(Type.Array(anyObject())),
  strict: flag(),
  defer_loading: flag(),
});

const OutputFormat = Type.Object({ type: Type.Enum(['json_schema']), schema: anyObject() });

const Thinking = Type.Object({
  type: Type.Enum(['enabled', 'adaptive', 'disabled']),
  budget_tokens: integer({ minimum: 0 }),
  display: text(),
});

const ContextEdit = Type.Object({
  type: Type.String(),
  keep: Type.Optional(
    Type.Union([Type.Enum(['all']), Type.Object({ type: Type.String(), value: integer({ minimum: 0 }) })]),
  ),
});

/** Each needs state or services that only Anthropic's servers have. */
const UNSUPPORTED = {
  mcp_servers: unsupported(),
  container: unsupported(),
  compaction: unsupported(),
  thread: unsupported(),
};

export const CountBody = Type.Object({
  model: Type.String(),
  messages: Type.Array(Turn, { minItems: 1, maxItems: LIMITS.messages }),
  system: Type.Optional(textOr(TextBlock)),
  tools: Type.Optional(Type.Array(Tool, { maxItems: LIMITS.tools })),
  tool_choice: Type.Optional(
    Type.Object({ type: Type.Enum(['auto', 'any', 'tool', 'none']), name: text(), disable_parallel_tool_use: flag() }),
  ),
  thinking: Type.Optional(Thinking),
  context_management: Type.Optional(Type.Object({ edits: Type.Optional(Type.Array(ContextEdit)) })),
  output_config: Type.Optional(Type.Object({ effort: text(), format: Type.Optional(OutputFormat) })),
  chat_template_kwargs: Type.Optional(anyObject()),
  ...UNSUPPORTED,
});
type CountBody = Type.Static<typeof CountBody>;

export const MessagesBody = Type.Object({
  ...CountBody.properties,
  ...SHARED_FIELDS,
  ...FORMAT_FIELDS,
  max_tokens: Type.Integer({ minimum: 1 }),
  stop_sequences: Type.Optional(Type.Array(stopString(), { maxItems: LIMITS.stopStrings })),
  output_format: Type.Optional(OutputFormat),
  stream: flag(),
});
type MessagesBody = Type.Static<typeof MessagesBody>;

/** A deferred tool is shown once a search has found it, or at once if the search is a hosted tool. */
function toolsOf({ tools = [], messages, tool_choice: choice }: CountBody): ToolDefinition[] {
  const named = toolsNamedIn(messages).add(choice?.name);
  const showsAll = tools.some(({ type }) => type?.startsWith('tool_search_tool'));
  // Any other type is a tool that Anthropic's own servers run or define.
  return tools
    .filter(
      ({ type = 'custom', name, defer_loading: defers }) =>
        type === 'custom' && (!defers || showsAll || named.has(name)),
    )
    .map(({ name, description, input_schema: parameters, input_examples: examples }) => ({
      name,
      description,
      parameters,
      examples,
    }));
}

/** How many of the last turns keep their thinking, if the request says. */
function thinkingTurnsOf({ context_management: { edits = [] } = {} }: CountBody): number | undefined {
  const other = edits.find(({ type }) => !type.startsWith('clear_thinking'));
  if (other)
    throw badRequest(
      `context_management has the edit ${quoted(other.type)}, which is not supported`,
      'context_management',
    );
  const [edit] = edits;
  if (!edit) return undefined;
  const { keep = { type: 'thinking_turns' } } = edit;
  return keep === 'all' || keep.type === 'all' ? Number.POSITIVE_INFINITY : (keep.value ?? 1);
}

/** A turn of the assistant's runs through its calls, to the next thing that the user says. */
function withThinkingOf(turns: number, messages: readonly Message[]): Message[] {
  const starts = messages.flatMap(({ role }, at) =>
    role === 'user' && messages[at + 1]?.role === 'assistant' ? at : [],
  );
  const first = turns > starts.length ? 0 : (starts[starts.length - turns] ?? messages.length);
  return messages.map((message, at) => (at < first ? { ...message, reasoning: undefined } : message));
}

export function chatPromptOf(body: CountBody): ChatPrompt {
  refuseUnsupported(body, UNSUPPORTED);
  const messages = [...systemMessages(body.system, 'system'), ...body.messages.flatMap(toMessages)];
  const last = messages.at(-1);
  const thinkingTurns = thinkingTurnsOf(body);
  return {
    messages: thinkingTurns === undefined ? messages : withThinkingOf(thinkingTurns, messages),
    clearsThinking: thinkingTurns === undefined ? undefined : false,
    tools: toolsOf(body),
    // A last turn of the assistant's is the start of its reply.
    ending: last?.role === 'assistant' && !last.calls?.length ? 'continue' : 'reply',
    variables: body.chat_template_kwargs ?? {},
    effort: body.output_config?.effort,
    think: body.thinking && body.thinking.type !== 'disabled',
  };
}

export function chatInputOf(body: MessagesBody): ChatInput {
  const { type = 'auto', name, disable_parallel_tool_use: single } = body.tool_choice ?? {};
  if (type === 'tool' && name === undefined) throw badRequest('tool_choice.name is required', 'tool_choice');
  const format = body.output_config?.format ?? body.output_format;
  const stop = [body.stop_sequences ?? [], body.stop ?? []].flat();
  requireWithin(stop.length, LIMITS.stopStrings, 'strings', 'stop_sequences');
  const budget = body.thinking_token_budget ?? body.thinking?.budget_tokens;
  return {
    prompt: chatPromptOf(body),
    fields: { ...sharedFields(body), max_tokens: body.max_tokens, stop, thinking_token_budget: budget },
    seed: seedOf(body),
    toolChoice: type === 'tool' ? { name: name as string } : type === 'any' ? 'required' : type,
    strictTools: body.tools?.filter(({ strict }) => strict).map((tool) => tool.name),
    severalCalls: !single,
    format: formatOf(body, format && schemaGrammar(format.schema, 'output_config.format')),
  };
}
