import { randomUUID } from 'node:crypto';
import { messageOf, UserError } from '../../errors.js';
import { merged } from '../json/merge.js';
import { tryParseJson } from '../json/parse.js';
import { isObject, type JsonObject } from '../json/spelling.js';
import { describeTools, detectToolFormat, TOOL_FORMATS, type ToolFormatName } from '../parsers/formats.js';
import type { ToolFormat } from '../parsers/types.js';
import { THINK_CLOSE, THINK_OPEN, type ThinkingState } from '../thinking.js';
import type { Conversation, Message, ToolCall } from './conversation.js';
import { compileTemplate, type Renderer } from './interpreter.js';
import { SAMPLE_TURNS } from './sample-conversation.js';

export interface TemplateOptions {
  readonly bosToken: string;
  readonly eosToken: string;
  /** Absent: picked from the template, as is `thinks`. */
  readonly toolFormat?: ToolFormatName | undefined;
  readonly thinks?: boolean | undefined;
  /** Hands the template a list of text parts in place of each string of content. */
  readonly contentAsParts?: boolean | undefined;
}

export interface RenderedPrompt {
  readonly text: string;
  readonly thinking: ThinkingState;
}

/** Templates differ in the form in which they can print a past call. */
interface CallStyle {
  readonly argumentsAsText: boolean;
  /** The template prints the calls only of a message whose content is null. */
  readonly nullContent: boolean;
}

const CALL_STYLES: readonly CallStyle[] = [false, true].flatMap((nullContent) =>
  [false, true].map((argumentsAsText) => ({ argumentsAsText, nullContent })),
);

function parseArguments({ name, arguments: text }: ToolCall): JsonObject {
  const value = text.trim() === '' ? null : tryParseJson(text);
  if (value === null || isObject(value)) return value ?? {};
  throw new UserError(`the arguments of an earlier call of ${name} are not a JSON object`);
}

/** Gives foreign call ids the model's own form, which it would otherwise imitate. */
function withOwnIds(messages: readonly Message[], ownIds: NonNullable<ToolFormat['ownIds']>): Message[] {
  const renamed = new Map<string | undefined, string>();
  let count = 0;
  const rename = (call: ToolCall): ToolCall => {
    const made = ownIds.make(call.name, count++);
    const id = ownIds.matches(call.id) ? call.id : made;
    renamed.set(call.id, id);
    return { ...call, id };
  };
  return messages.map((message) => ({
    ...message,
    calls: message.calls?.map(rename),
    callId: renamed.get(message.callId) ?? message.callId,
  }));
}

function withSystemSection(messages: readonly Message[], section: string): Message[] {
  const [first, ...rest] = messages;
  if (first?.role !== 'system') return [{ role: 'system', content: [section] }, ...messages];
  return [{ ...first, content: [`${first.content.join('\n')}\n\n${section}`] }, ...rest];
}

/** A model's chat template, with what it takes to hand it a conversation. Its errors are `UserError`s. */
export class ChatTemplate {
  readonly toolFormat: ToolFormatName | undefined;
  readonly thinks: boolean;
  private readonly renderer: Renderer;
  private readonly callStyle: CallStyle;
  private readonly printsTools: boolean;

  constructor(
    readonly source: string,
    private readonly options: TemplateOptions,
  ) {
    try {
      this.renderer = compileTemplate(source);
    } catch (error) {
      throw new UserError(`the chat template does not parse: ${messageOf(error)}`);
    }
    this.toolFormat = options.toolFormat ?? detectToolFormat(source);
    this.thinks = options.thinks ?? (source.includes(THINK_OPEN) || source.includes(THINK_CLOSE));
    const user: Message = { role: 'user', content: ['Hello'] };
    const calls = [{ id: 'a', name: 'a', arguments: '{"key": "probe_value"}' }];
    const history: Message[] = [
      user,
      { role: 'assistant', content: ['Yes'], calls },
      { role: 'tool', content: ['1'], callId: 'a' },
    ];
    const [usual] = CALL_STYLES as [CallStyle];
    this.callStyle = CALL_STYLES.find((style) => this.prints('probe_value', { messages: history }, style)) ?? usual;
    const tools = [{ name: 'probe_tool', description: 'A tool', parameters: { type: 'object', properties: {} } }];
    this.printsTools = this.prints('probe_tool', { messages: [user], tools }, usual);
  }

  render(conversation: Conversation): RenderedPrompt {
    const format: ToolFormat | undefined = this.toolFormat && TOOL_FORMATS[this.toolFormat];
    let { messages } = conversation;
    if (format?.ownIds) messages = withOwnIds(messages, format.ownIds);
    if (format && !this.printsTools && conversation.tools.length > 0) {
      messages = withSystemSection(messages, describeTools(format, conversation.tools));
    }
    if (conversation.ending === 'continue') return this.renderOpen({ ...conversation, messages });
    const text = this.evaluate({ ...conversation, messages }, this.callStyle);
    return { text, thinking: this.thinkingAfter(text) };
  }

  /** Why the template cannot render a conversation with tools, if it cannot. */
  toolFailure(): string | undefined {
    try {
      for (const conversation of SAMPLE_TURNS) this.render(conversation);
      return undefined;
    } catch (error) {
      if (error instanceof UserError) return error.message;
      throw error;
    }
  }

  /** Templates trim and split content, so a stand-in marks where the open message goes, and it is added as it is. */
  private renderOpen(conversation: Conversation): RenderedPrompt {
    const last = conversation.messages.at(-1);
    if (!last) throw new UserError('there is no final message to continue');
    const standIn = randomUUID();
    const messages = conversation.messages.with(-1, { ...last, content: [standIn] });
    const whole = this.evaluate({ ...conversation, messages }, this.callStyle);
    if (!whole.includes(standIn)) throw new UserError('the chat template does not print the final message');
    let before = whole.slice(0, whole.lastIndexOf(standIn));
    const open = last.content.join('\n');
    const opensThinking = this.thinks && open.trimStart().startsWith(THINK_OPEN);
    // The message brings its own reasoning, in place of the empty one that the template wrote.
    if (opensThinking) before = before.replace(/(<think>\s*)?<\/think>\s*$|<think>\s*$/, '');
    const thinking = opensThinking || this.thinkingAfter(before) === 'open';
    return { text: before + open, thinking: thinking && !open.includes(THINK_CLOSE) ? 'open' : 'closed' };
  }

  private thinkingAfter(prompt: string): ThinkingState {
    const tail = prompt.trimEnd();
    if (!this.thinks || tail.endsWith(THINK_CLOSE)) return 'closed';
    return tail.endsWith(THINK_OPEN) ? 'open' : 'possible';
  }

  private prints(text: string, probe: Partial<Conversation>, style: CallStyle): boolean {
    try {
      return this.evaluate({ messages: [], tools: [], ending: 'reply', variables: {}, ...probe }, style).includes(text);
    } catch {
      // A template that cannot take this form does not print it.
      return false;
    }
  }

  private toVariable({ role, content, name, reasoning, calls, callId }: Message, style: CallStyle): JsonObject {
    const asParts = this.options.contentAsParts && role !== 'tool';
    const given = asParts ? content.map((text) => ({ type: 'text', text })) : content.join('\n');
    const toolCalls = calls?.map((call) => ({
      id: call.id,
      type: 'function',
      function: { name: call.name, arguments: style.argumentsAsText ? call.arguments || '{}' : parseArguments(call) },
    }));
    return {
      role,
      content: calls?.length && style.nullContent ? null : given,
      name,
      reasoning,
      reasoning_content: reasoning,
      tool_calls: calls?.length ? toolCalls : undefined,
      tool_call_id: callId,
    };
  }

  private evaluate({ messages, tools, ending, variables }: Conversation, style: CallStyle): string {
    const defaults = { bos_token: this.options.bosToken, eos_token: this.options.eosToken, documents: null };
    const all = merged(defaults, variables, {
      messages: messages.map((message) => this.toVariable(message, style)),
      tools: tools.length > 0 ? tools.map((tool) => ({ type: 'function', function: tool })) : null,
      add_generation_prompt: ending === 'reply',
    });
    try {
      return this.renderer(all);
    } catch (error) {
      throw new UserError(`the chat template failed: ${messageOf(error)}`);
    }
  }
}
