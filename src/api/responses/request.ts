import * as Type from 'typebox/type';
import { ANY_OBJECT, type Grammar } from '../../text/grammar/grammar.js';
import { isObject } from '../../text/json/spelling.js';
import type { Message } from '../../text/template/conversation.js';
import { badRequest } from '../errors.js';
import type { AnswerInput } from '../generation/answer.js';
import { logprobCount } from '../generation/build-job.js';
import type { ChatInput } from '../generation/chat-job.js';
import { schemaGrammar } from '../generation/output-format.js';
import { seedOf } from '../generation/sampling.js';
import { SHARED_FIELDS, sharedFields } from '../generation-fields.js';
import { LIMITS } from '../limits.js';
import { FORMAT_FIELDS, formatOf } from '../openai/response-format.js';
import { anyObject, flag, integer, refuseUnsupported, text, textOr, unsupported } from '../schema.js';
import type { TextContext } from '../text-context.js';
import { Item, toMessages } from './history.js';
import { flatName, flatNamesOf, flattenTools, TOOL_SEARCH, Tool, type ToolOrigin } from './tools.js';

/** Each needs state on the server. */
const STATEFUL = {
  previous_response_id: unsupported(),
  conversation: unsupported(),
  background: unsupported(),
  previous_input_messages: unsupported(),
};
const UNSUPPORTED = { context_management: unsupported(), moderation: unsupported() };

const NamedTool = Type.Object({ type: Type.Enum(['function', 'custom']), name: Type.String(), namespace: text() });
const AllowedTools = Type.Object({
  type: Type.Enum(['allowed_tools']),
  mode: Type.Optional(Type.Enum(['auto', 'required'])),
  tools: Type.Array(Type.Object({ type: Type.String(), name: text(), namespace: text() }), { maxItems: LIMITS.tools }),
});

export const ResponsesBody = Type.Object({
  model: text(),
  input: textOr(Item, { minItems: 1, maxItems: LIMITS.messages }),
  instructions: text(),
  tools: Type.Optional(Type.Array(Tool, { maxItems: LIMITS.tools })),
  tool_choice: Type.Optional(Type.Union([Type.Enum(['none', 'auto', 'required']), NamedTool, AllowedTools])),
  parallel_tool_calls: flag(),
  reasoning: Type.Optional(Type.Object({ effort: text(), context: text() })),
  text: Type.Optional(
    Type.Object({
      format: Type.Optional(
        Type.Object({ type: Type.Enum(['text', 'json_object', 'json_schema']), schema: Type.Optional(anyObject()) }),
      ),
    }),
  ),
  ...FORMAT_FIELDS,
  max_output_tokens: integer({ minimum: 1 }),
  ...SHARED_FIELDS,
  include: Type.Optional(Type.Array(Type.String())),
  logprobs: flag(),
  top_logprobs: integer({ minimum: -1 }),
  truncation: Type.Optional(Type.Enum(['auto', 'disabled'])),
  chat_template_kwargs: Type.Optional(anyObject()),
  metadata: Type.Optional(anyObject()),
  stream: flag(),
  ...STATEFUL,
  ...UNSUPPORTED,
  prompt: unsupported(),
});
export type ResponsesBody = Type.Static<typeof ResponsesBody>;

function textFormatOf({ text: { format } = {} }: ResponsesBody): Grammar | undefined {
  if (format?.type === 'json_schema') return schemaGrammar(format.schema, 'text.format');
  return format?.type === 'json_object' ? ANY_OBJECT : undefined;
}

function toolChoiceOf({
  tool_choice: choice,
  tools = [],
}: ResponsesBody): Pick<AnswerInput, 'toolChoice' | 'allowedTools'> {
  if (typeof choice !== 'object') return { toolChoice: choice };
  if (choice.type !== 'allowed_tools') return { toolChoice: { name: flatName(choice.name, choice.namespace) } };
  const namespaces = new Set(choice.tools.filter(({ type }) => type === 'namespace').map(({ name }) => name));
  const allowsSearch = choice.tools.some(({ type }) => type === TOOL_SEARCH);
  const groups = tools.filter(({ type, name }) =>
    type === 'namespace' ? namespaces.has(name) : type === TOOL_SEARCH && allowsSearch,
  );
  const named = choice.tools.filter(({ type }) => type === 'function' || type === 'custom');
  const names = named.map(({ name = '', namespace }) => flatName(name, namespace));
  return { toolChoice: choice.mode, allowedTools: [...names, ...flatNamesOf(groups)] };
}

function logprobsOf(
  { include, logprobs, top_logprobs: count = 0 }: ResponsesBody,
  context: TextContext,
): number | undefined {
  const isAsked = logprobs || count !== 0 || include?.includes('message.output_text.logprobs');
  return isAsked ? logprobCount(count, 'top_logprobs', context) : undefined;
}

const CLEARS_THINKING: ReadonlyMap<string | undefined, boolean> = new Map([
  ['current_turn', true],
  ['all_turns', false],
]);

export function chatInputOf(
  body: ResponsesBody,
  context: TextContext,
): ChatInput & { readonly origins: ReadonlyMap<string, ToolOrigin> } {
  refuseUnsupported(body, STATEFUL, ': the server keeps no state, so send the whole conversation');
  refuseUnsupported(body, UNSUPPORTED);
  if (isObject(body.prompt)) throw badRequest('a stored prompt is not supported: send instructions', 'prompt');
  const { input, instructions } = body;
  const items: Item[] = typeof input === 'string' ? [{ role: 'user', content: input }] : input;
  const system: Message[] = instructions ? [{ role: 'system', content: [instructions] }] : [];
  const toolsIn = (wanted: string): Type.Static<typeof Tool>[] =>
    items.flatMap(({ type, tools = [] }) => (type === wanted ? tools : []));
  const { toolChoice, allowedTools } = toolChoiceOf(body);
  const named = typeof toolChoice === 'object' ? [toolChoice.name] : (allowedTools ?? []);
  const tools = flattenTools(
    [...(body.tools ?? []), ...toolsIn('additional_tools')],
    toolsIn('tool_search_output'),
    named,
  );
  return {
    prompt: {
      messages: [...system, ...toMessages(items)],
      tools: tools.definitions,
      ending: 'reply',
      variables: body.chat_template_kwargs ?? {},
      effort: body.reasoning?.effort,
      clearsThinking: CLEARS_THINKING.get(body.reasoning?.context),
    },
    fields: { ...sharedFields(body), max_tokens: body.max_output_tokens },
    seed: seedOf(body),
    logprobs: logprobsOf(body, context),
    toolChoice,
    allowedTools,
    strictTools: tools.strict,
    severalCalls: body.parallel_tool_calls,
    format: formatOf(body, textFormatOf(body)),
    origins: tools.origins,
  };
}
