import { randomUUID } from 'node:crypto';
import { messageOf, UserError } from '../../errors.js';
import { ControlTokens, unmarked } from '../control-tokens.js';
import { parseJson } from '../json/parse.js';
import { type JsonObject, merged } from '../json/spelling.js';
import { writeJson } from '../json/write.js';
import { describeTools, detectToolFormat, markersOf, TOOL_FORMATS, type ToolFormatName } from '../parsers/formats.js';
import { argumentsOf, argumentsText } from '../parsers/json-arguments.js';
import type { ToolFormat } from '../parsers/types.js';
import { THINK_CLOSE, THINK_OPEN, type ThinkingState } from '../thinking.js';
import type { Conversation, Message } from './conversation.js';
import { withOwnIds, withResultsInOrder, withSystemSection } from './history.js';
import { compileTemplate, type Renderer } from './interpreter.js';
import { TEMPLATE_LIMITS } from './limits.js';
import { SAMPLE_TURNS } from './sample-conversation.js';

export interface TemplateOptions {
  readonly bosToken: string;
  readonly eosToken: string;
  readonly controlTokens?: ControlTokens | undefined;
  /** Absent: picked from the template, as is `thinks`. */
  readonly toolFormat?: ToolFormatName | undefined;
  readonly thinks?: boolean | undefined;
  /** Hands the template a list of text parts in place of each string of content. */
  readonly contentAsParts?: boolean | undefined;
}

export interface RenderedPrompt {
  readonly text: string;
  /** With a mark on each control token that is meant as one. */
  readonly marked: string;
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

const HELLO: Message = { role: 'user', content: ['Hello'] };
const THINK_MARKERS: readonly string[] = [THINK_OPEN, THINK_CLOSE];

/** Each call's arguments are JSON in a string, so the limits of one document do not bound their sum. */
function requireFewValues({ messages, tools, variables }: Conversation): void {
  let left: number = TEMPLATE_LIMITS.values;
  const count = (value: unknown): void => {
    if (--left < 0) {
      const what = 'the tools, template arguments and past calls';
      throw new UserError(`${what} pass the limit of ${TEMPLATE_LIMITS.values} JSON values`);
    }
    if (typeof value === 'object' && value) (Array.isArray(value) ? value : Object.values(value)).forEach(count);
  };
  count([tools, variables]);
  for (const { calls = [] } of messages) for (const call of calls) count(argumentsOf(call.arguments));
}

/**
 * A model's chat template, with what it takes to hand it a conversation. Its errors are `UserError`s.
 * The control tokens in its source get marks, so those that a request spells stay text, however it cuts and joins them.
 */
export class ChatTemplate {
  readonly toolFormat: ToolFormatName | undefined;
  readonly thinks: boolean;
  private readonly format: ToolFormat | undefined;
  private readonly controlTokens: ControlTokens;
  private readonly renderer: Renderer;
  private readonly callStyle: CallStyle;
  private readonly printsTools: boolean;

  constructor(
    readonly source: string,
    private readonly options: TemplateOptions,
  ) {
    this.controlTokens = options.controlTokens ?? new ControlTokens();
    try {
      this.renderer = compileTemplate(this.controlTokens.markTemplate(source));
    } catch (error) {
      throw new UserError(`the chat template does not parse: ${unmarked(messageOf(error))}`);
    }
    this.toolFormat = options.toolFormat ?? detectToolFormat(source);
    this.format = this.toolFormat && TOOL_FORMATS[this.toolFormat];
    this.thinks = options.thinks ?? (source.includes(THINK_OPEN) || source.includes(THINK_CLOSE));
    const calls = [{ id: 'a', name: 'a', arguments: '{"key": "probe_value"}' }];
    const history: Message[] = [
      HELLO,
      { role: 'assistant', content: ['Yes'], calls },
      { role: 'tool', content: ['1'], callId: 'a' },
    ];
    const [usual] = CALL_STYLES as [CallStyle];
    this.callStyle =
      CALL_STYLES.find((style) => this.probe({ messages: history }, style).includes('probe_value')) ?? usual;
    const tools = [{ name: 'probe_tool', description: 'A tool', parameters: { type: 'object', properties: {} } }];
    this.printsTools = this.probe({ messages: [HELLO], tools }, usual).includes('probe_tool');
  }

  render(conversation: Conversation): RenderedPrompt {
    const { format, controlTokens } = this;
    requireFewValues(conversation);
    let messages = withResultsInOrder(conversation.messages).map((message) => this.withOwnMarkers(message));
    if (format?.ownIds) messages = withOwnIds(messages, format.ownIds);
    if (format && !this.printsTools && conversation.tools.length > 0) {
      const section = describeTools(format, conversation.tools, (example) => controlTokens.mark(example));
      messages = withSystemSection(messages, section);
    }
    if (conversation.ending === 'continue') return this.renderOpen({ ...conversation, messages });
    const marked = this.renderMarked({ ...conversation, messages });
    const text = unmarked(marked);
    return { text, marked, thinking: this.thinkingAfter(text) };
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

  /** The model writes the markers of reasoning and calls as tokens, and the prefix cache holds its turns that way. */
  private withOwnMarkers(message: Message): Message {
    if (message.role !== 'assistant') return message;
    const markers = [...THINK_MARKERS, ...(this.format ? markersOf(this.format) : [])];
    const mark = (text: string): string => this.controlTokens.mark(text, markers);
    return { ...message, content: message.content.map(mark), reasoning: message.reasoning && mark(message.reasoning) };
  }

  private renderMarked(conversation: Conversation): string {
    const { controlTokens, callStyle } = this;
    const variables = this.variablesOf(conversation, callStyle);
    const text = this.evaluate(variables);
    const built = controlTokens.spelledIn(text).size > 0 && this.builtTokens(conversation.variables);
    if (!built) return controlTokens.dropStrayMarks(text);
    const hidden = parseJson(built.hide(writeJson(variables))) as JsonObject;
    return controlTokens.dropStrayMarks(built.mark(this.evaluate(hidden)));
  }

  /** Those that the template writes with no mark, if any, since its source has them in pieces or in escapes. */
  private builtTokens(given: JsonObject): ControlTokens | undefined {
    const variables = Object.fromEntries(Object.entries(given).filter(([, value]) => typeof value === 'boolean'));
    const talk: Message[] = [HELLO, { ...HELLO, role: 'assistant' }, HELLO];
    const texts = [{ messages: talk }, ...SAMPLE_TURNS].map((turn) =>
      this.probe({ ...turn, variables }, this.callStyle),
    );
    const built = this.controlTokens.spelledIn(texts.join('\n'));
    return built.size > 0 ? new ControlTokens(built) : undefined;
  }

  /** Templates trim and split content, so a placeholder marks where the open message goes, and it is added as it is. */
  private renderOpen(conversation: Conversation): RenderedPrompt {
    const last = conversation.messages.at(-1);
    if (!last) throw new UserError('there is no final message to continue');
    const placeholder = randomUUID();
    const messages = conversation.messages.with(-1, { ...last, content: [placeholder] });
    const whole = this.renderMarked({ ...conversation, messages });
    if (!whole.includes(placeholder)) throw new UserError('the chat template does not print the final message');
    let before = whole.slice(0, whole.lastIndexOf(placeholder));
    const open = last.content.join('\n');
    const opensThinking = this.thinks && unmarked(open).trimStart().startsWith(THINK_OPEN);
    // The message brings its own reasoning, in place of the empty one that the template wrote.
    for (const marker of opensThinking ? [THINK_CLOSE, THINK_OPEN] : []) {
      const [tail, token] = [before.trimEnd(), this.controlTokens.mark(marker)];
      if (tail.endsWith(token)) before = tail.slice(0, -token.length);
    }
    const isOpen = (opensThinking || this.thinkingAfter(before) === 'open') && !open.includes(THINK_CLOSE);
    return { text: unmarked(before + open), marked: before + open, thinking: isOpen ? 'open' : 'closed' };
  }

  private thinkingAfter(prompt: string): ThinkingState {
    const tail = prompt.trimEnd();
    if (!this.thinks || tail.endsWith(THINK_CLOSE)) return 'closed';
    return tail.endsWith(THINK_OPEN) ? 'open' : 'possible';
  }

  private probe(conversation: Partial<Conversation>, style: CallStyle): string {
    try {
      const whole: Conversation = { messages: [], tools: [], ending: 'reply', variables: {}, ...conversation };
      return this.evaluate(this.variablesOf(whole, style));
    } catch {
      // A template that cannot take this form prints nothing of it.
      return '';
    }
  }

  private toVariable({ role, content, name, reasoning, calls, callId }: Message, style: CallStyle): JsonObject {
    const asParts = this.options.contentAsParts && role !== 'tool';
    const given = asParts ? content.map((text) => ({ type: 'text', text })) : content.join('\n');
    const toolCalls = calls?.map((call) => ({
      id: call.id,
      type: 'function',
      function: {
        name: call.name,
        arguments: style.argumentsAsText ? argumentsText(call.arguments) : argumentsOf(call.arguments),
      },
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

  private variablesOf({ messages, tools, ending, variables }: Conversation, style: CallStyle): JsonObject {
    const [bos, eos] = [this.options.bosToken, this.options.eosToken].map((token) => this.controlTokens.mark(token));
    return merged({ bos_token: bos, eos_token: eos, documents: null }, variables, {
      messages: messages.map((message) => this.toVariable(message, style)),
      tools: tools.length > 0 ? tools.map((tool) => ({ type: 'function', function: tool })) : null,
      add_generation_prompt: ending === 'reply',
    });
  }

  private evaluate(variables: JsonObject): string {
    try {
      return this.renderer(variables);
    } catch (error) {
      throw new UserError(`the chat template failed: ${unmarked(messageOf(error))}`);
    }
  }
}
