// One of the demo's conversations, asked in each chat protocol through its official client.
import type Anthropic from '@anthropic-ai/sdk';
import type OpenAI from 'openai';
import type { DemoChat, DemoMessage } from '../support/text/demo.js';

export interface Clients {
  readonly openai: OpenAI;
  readonly anthropic: Anthropic;
}

/** A reply in the chat protocol's terms. */
export interface Answer {
  readonly reasoning: string;
  readonly content: string;
  readonly calls: readonly { readonly name: string; readonly arguments: unknown }[];
  readonly finish: string | undefined;
  readonly promptTokens: number | undefined;
  /** Goes on with this reply and a result for its first call. */
  answerCall(result: string): Promise<Answer>;
}

type Ask = (clients: Clients, request: DemoChat['request'], stream: boolean) => Promise<Answer>;

const COMMON = { model: 'demo', temperature: 0 } as const;

const chat: Ask = ({ openai }, request, stream) => {
  async function ask(messages: OpenAI.ChatCompletionMessageParam[]): Promise<Answer> {
    const body = { ...COMMON, ...request, messages };
    let streamedReasoning = '';
    const { choices, usage } = stream
      ? await openai.chat.completions
          .stream({ ...body, stream_options: { include_usage: true } })
          .on('chunk', (chunk) => {
            streamedReasoning += (chunk.choices[0]?.delta as { reasoning?: string } | undefined)?.reasoning ?? '';
          })
          .finalChatCompletion()
      : await openai.chat.completions.create(body);
    const [{ message, finish_reason: finish }] = choices as [OpenAI.ChatCompletion.Choice];
    const calls = (message.tool_calls ?? []).filter((call) => call.type === 'function');
    const reasoning = stream ? streamedReasoning : ((message as { reasoning?: string }).reasoning ?? '');
    // The client joins only the fields that it knows.
    const whole = { ...message, reasoning, reasoning_content: reasoning };
    return {
      reasoning,
      content: message.content ?? '',
      calls: calls.map(({ function: call }) => ({ name: call.name, arguments: JSON.parse(call.arguments) })),
      finish,
      promptTokens: usage?.prompt_tokens,
      answerCall: (content) => ask([...messages, whole, { role: 'tool', tool_call_id: calls[0]?.id ?? '', content }]),
    };
  }
  return ask(request.messages as OpenAI.ChatCompletionMessageParam[]);
};

const toolResult = (id: string | undefined, content: string): Anthropic.MessageParam => ({
  role: 'user',
  content: [{ type: 'tool_result', tool_use_id: id ?? '', content }],
});

function toTurn({ role, content, tool_calls: calls, tool_call_id: id }: DemoMessage): Anthropic.MessageParam[] {
  if (role === 'system') return [];
  if (role === 'tool') return [toolResult(id, content ?? '')];
  const uses = calls?.map(({ id, function: call }) => ({
    type: 'tool_use' as const,
    id,
    name: call.name,
    input: JSON.parse(call.arguments),
  }));
  return [{ role, content: uses ?? content ?? '' }];
}

const messages: Ask = ({ anthropic }, request, stream) => {
  async function ask(turns: Anthropic.MessageParam[]): Promise<Answer> {
    const body: Anthropic.MessageCreateParamsNonStreaming = {
      ...COMMON,
      max_tokens: 1500,
      system: request.messages.find(({ role }) => role === 'system')?.content ?? undefined,
      messages: turns,
      tools: request.tools?.map(({ function: tool }) => ({ name: tool.name, input_schema: tool.parameters })),
      thinking: request.chat_template_kwargs.enable_thinking
        ? { type: 'enabled', budget_tokens: 1024 }
        : { type: 'disabled' },
    };
    const {
      content,
      stop_reason: stop,
      usage,
    } = await (stream ? anthropic.messages.stream(body).finalMessage() : anthropic.messages.create(body));
    const uses = content.filter((block) => block.type === 'tool_use');
    return {
      reasoning: content.map((block) => (block.type === 'thinking' ? block.thinking : '')).join(''),
      content: content.map((block) => (block.type === 'text' ? block.text : '')).join(''),
      calls: uses.map(({ name, input }) => ({ name, arguments: input })),
      finish: stop === 'tool_use' ? 'tool_calls' : stop === 'end_turn' ? 'stop' : undefined,
      promptTokens: usage.input_tokens + (usage.cache_read_input_tokens ?? 0),
      answerCall: (result) => ask([...turns, { role: 'assistant', content }, toolResult(uses[0]?.id, result)]),
    };
  }
  return ask(request.messages.flatMap(toTurn));
};

type Item = OpenAI.Responses.ResponseInputItem;

const callOutput = (id: string | undefined, output: string): Item => ({
  type: 'function_call_output',
  call_id: id ?? '',
  output,
});

function toItems({ role, content, tool_calls: calls, tool_call_id: id }: DemoMessage): Item[] {
  if (role === 'tool') return [callOutput(id, content ?? '')];
  return (
    calls?.map((call) => ({ type: 'function_call', call_id: call.id, ...call.function })) ?? [
      { role, content: content ?? '' },
    ]
  );
}

const responses: Ask = ({ openai }, request, stream) => {
  async function ask(input: Item[]): Promise<Answer> {
    const body = {
      ...COMMON,
      input,
      store: false,
      tools: request.tools?.map(({ function: tool }) => ({ type: 'function' as const, strict: false, ...tool })),
      reasoning: { effort: request.chat_template_kwargs.enable_thinking ? 'medium' : 'none' } as const,
    };
    const { output, status, usage } = await (stream
      ? openai.responses.stream(body).finalResponse()
      : openai.responses.create(body));
    const items: OpenAI.Responses.ResponseOutputItem[] = output;
    const calls = items.filter((item) => item.type === 'function_call');
    const textOf = (type: 'reasoning' | 'message'): string =>
      items
        .flatMap((item) => (item.type === type ? (item.content as { text: string }[]).map(({ text }) => text) : []))
        .join('');
    return {
      reasoning: textOf('reasoning'),
      content: textOf('message'),
      calls: calls.map((call) => ({ name: call.name, arguments: JSON.parse(call.arguments) })),
      finish: status !== 'completed' ? undefined : calls.length > 0 ? 'tool_calls' : 'stop',
      promptTokens: usage?.input_tokens,
      answerCall: (result) => ask([...input, ...(items as Item[]), callOutput(calls[0]?.call_id, result)]),
    };
  }
  return ask(request.messages.flatMap(toItems));
};

export const PROTOCOLS: Readonly<Record<string, Ask>> = { chat, messages, responses };
