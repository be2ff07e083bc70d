import { randomBytes } from 'node:crypto';
import { LogprobList } from '../../engine/requests/logprob-list.js';
import { tryParseJson } from '../../text/json/parse.js';
import { isObject } from '../../text/json/spelling.js';
import { eventPieces, type Pieces } from '../endpoint.js';
import { type Failure, OVERFLOW_PARAM } from '../errors.js';
import { type Block, type BlockListener, Blocks } from '../generation/blocks.js';
import { packReasoning } from '../generation/carried-reasoning.js';
import type { Update, Usage } from '../generation/job.js';
import type { LogprobWriter } from '../openai/logprobs.js';
import type { ToolOrigin } from './tools.js';

const ITEM_STATUS = { open: 'in_progress', whole: 'completed', cut: 'incomplete' } as const;
const ID_PREFIX = { reasoning: 'rs', content: 'msg', call: 'fc' } as const;
const TEXT_EVENT = { reasoning: 'reasoning_text', content: 'output_text', call: 'function_call_arguments' } as const;

export function errorCode({ status, param }: Failure): string {
  if (param === OVERFLOW_PARAM) return 'context_length_exceeded';
  return status < 500 ? 'invalid_prompt' : 'server_error';
}

function usageOf({ promptTokens, cachedTokens, outputTokens, reasoningTokens }: Readonly<Usage>): object {
  return {
    input_tokens: promptTokens,
    input_tokens_details: { cached_tokens: cachedTokens },
    output_tokens: outputTokens,
    output_tokens_details: { reasoning_tokens: reasoningTokens },
    total_tokens: promptTokens + outputTokens,
  };
}

function customInput({ text }: Block): string {
  const value = tryParseJson(text);
  return isObject(value) && typeof value.input === 'string' ? value.input : '';
}

function* concatenated(events: readonly Iterable<string>[]): Generator<string> {
  for (const event of events) yield* event;
}

/** Builds one response. Each public method returns the events that tell of its change. */
export class ResponseWriter implements BlockListener {
  private readonly blocks: Blocks = new Blocks(this);
  private readonly itemSeed: string = randomBytes(12).toString('hex');
  private readonly pending: Iterable<string>[] = [];
  private readonly logprobs = new Map<Block, LogprobList>();
  /** Those that wait for the next content. */
  private newLogprobs = new LogprobList();
  private sequence = 0;
  private state: object = { status: 'in_progress' };

  /** `head` holds the fields that never change. */
  constructor(
    private readonly head: object,
    private readonly origins: ReadonlyMap<string, ToolOrigin>,
    private readonly packsReasoning: boolean,
    private readonly logprobWriter: LogprobWriter,
  ) {}

  get response(): object {
    const output = this.blocks.all.map((block) => this.itemOf(block));
    return { ...this.head, error: null, incomplete_details: null, usage: null, output, ...this.state };
  }

  announce(type: 'created' | 'in_progress' | 'completed' | 'incomplete' | 'failed'): Pieces {
    this.emit(type, { response: this.response });
    return this.flush();
  }

  add({ parts, contentLogprobs, ending }: Update, usage: Readonly<Usage>, metrics?: object | null): Pieces {
    this.newLogprobs = contentLogprobs;
    this.blocks.add(parts);
    if (!ending) return this.flush();
    const cut = ending.reason === 'length';
    this.blocks.end(cut);
    const status = cut ? 'incomplete' : 'completed';
    this.state = {
      status,
      usage: usageOf(usage),
      metrics,
      incomplete_details: cut ? { reason: 'max_output_tokens' } : null,
    };
    return this.announce(status);
  }

  fail(failure: Failure): Pieces {
    this.state = { status: 'failed', error: { code: errorCode(failure), message: failure.message } };
    return this.announce('failed');
  }

  opened(block: Block): void {
    if (block.kind === 'content') this.logprobs.set(block, new LogprobList());
    const item = { ...this.itemOf(block), ...(!block.call && { content: [] }) };
    this.emit('output_item.added', { output_index: block.index, item });
    if (!block.call) this.emit('content_part.added', { ...this.placeOf(block), part: this.partOf(block) });
  }

  grew(block: Block, delta: string): void {
    // The other tools' input is known only once its JSON is whole.
    if (block.call && this.originOf(block)?.type !== 'function') return;
    const all = this.logprobs.get(block);
    const logprobs = all && this.logprobWriter.chat(this.newLogprobs);
    if (all) {
      all.append(this.newLogprobs);
      this.newLogprobs = new LogprobList();
    }
    this.emit(`${TEXT_EVENT[block.kind]}.delta`, { ...this.placeOf(block), delta, logprobs });
  }

  closed(block: Block): void {
    const [place, origin] = [this.placeOf(block), this.originOf(block)];
    if (origin?.type === 'custom') {
      this.emit('custom_tool_call_input.delta', { ...place, delta: customInput(block) });
      this.emit('custom_tool_call_input.done', { ...place, input: customInput(block) });
    } else if (origin?.type === 'function')
      this.emit('function_call_arguments.done', { ...place, name: origin.name, arguments: block.text });
    else if (!origin) {
      const logprobs = this.logprobsOf(block);
      this.emit(`${TEXT_EVENT[block.kind]}.done`, { ...place, text: block.text, logprobs });
      this.emit('content_part.done', { ...place, part: this.partOf(block) });
    }
    // Agents run a call as soon as its item is done, so one that was cut off never is.
    if (origin && block.state === 'cut') return;
    this.emit('output_item.done', { output_index: block.index, item: this.itemOf(block) });
  }

  private emit(type: string, fields: object): void {
    const name = `response.${type}`;
    this.pending.push(eventPieces({ type: name, sequence_number: this.sequence++, ...fields }, name));
  }

  private flush(): Pieces {
    return concatenated(this.pending.splice(0));
  }

  /** Those that the block has now, although they are written later. */
  private logprobsOf(block: Block): Iterable<unknown> | undefined {
    const list = this.logprobs.get(block);
    return list && this.logprobWriter.chat(list[Symbol.iterator]());
  }

  private originOf({ call }: Block): ToolOrigin | undefined {
    return call && (this.origins.get(call.name) ?? { name: call.name, type: 'function' });
  }

  private idOf({ kind, index }: Block): string {
    return `${ID_PREFIX[kind]}_${this.itemSeed}${index}`;
  }

  private placeOf(block: Block): object {
    return { item_id: this.idOf(block), output_index: block.index, content_index: block.call ? undefined : 0 };
  }

  private partOf(block: Block): object {
    const { kind, text } = block;
    if (kind === 'reasoning') return { type: 'reasoning_text', text };
    return { type: 'output_text', text, annotations: [], logprobs: this.logprobsOf(block) };
  }

  private itemOf(block: Block): object {
    const base = { id: this.idOf(block), status: ITEM_STATUS[block.state] };
    const origin = this.originOf(block);
    if (origin?.type === 'tool_search') {
      const call = { ...base, call_id: block.call?.id, execution: 'client' };
      return { type: 'tool_search_call', ...call, arguments: tryParseJson(block.text) ?? {} };
    }
    if (origin) {
      const call = { ...base, call_id: block.call?.id, name: origin.name, namespace: origin.namespace };
      if (origin.type === 'custom') return { type: 'custom_tool_call', ...call, input: customInput(block) };
      return { type: 'function_call', ...call, arguments: block.text };
    }
    const content = [this.partOf(block)];
    if (block.kind === 'content') return { type: 'message', ...base, role: 'assistant', content };
    const packed = this.packsReasoning && block.state !== 'open' ? packReasoning(block.text) : undefined;
    return { type: 'reasoning', ...base, summary: [], content, encrypted_content: packed };
  }
}
