// Writes replies only as fast as their clients read them, and large ones in turns with all other work.
import { once } from 'node:events';
import type { ServerResponse } from 'node:http';
import type { FastifyReply } from 'fastify';
import { MIB } from '../../units.js';
import type { EventStream, Pieces } from '../endpoint.js';
import type { Failure } from '../errors.js';
import { STALL_MS } from '../memory-budget.js';
import type { OpenRequest } from './open-request.js';
import { takeTurn } from './turns.js';

/** For protocols with a heartbeat event, whose clients give up on a silent stream. */
const HEARTBEAT_SECONDS = 10;
/** Making this much takes about a millisecond. */
const TURN_CHARACTERS: number = 1 << 16;
/** The output that the engine buffers for a stalled client before it pauses the request. */
const UNREAD_BYTES: number = 2 * MIB;

class ReplyWriter {
  readonly response: ServerResponse;
  private readonly open: OpenRequest;
  /** Present while a write waits. It is cut short if the request is ended. */
  writing: Promise<void> | undefined;
  private sinceTurn = 0;

  constructor(reply: FastifyReply, headers: Record<string, string>) {
    this.open = reply.request.open;
    this.response = reply.headers(headers).hijack().raw;
    for (const [name, value] of Object.entries(reply.getHeaders())) this.response.setHeader(name, value as string);
  }

  /** Gives a promise only if it has to wait, since most writes are one token's. A short `isLast` has a length. */
  write(text: Pieces, isLast: boolean = false): Promise<void> | undefined {
    const pieces = (typeof text === 'string' ? [text] : text)[Symbol.iterator]();
    if (this.writeSome(pieces, isLast)) return undefined;
    this.writing = this.writeRest(pieces, isLast);
    return this.writing;
  }

  /** Whether all was written, with no need to wait. */
  private writeSome(pieces: Iterator<string>, isLast: boolean): boolean {
    let text = '';
    let next: IteratorResult<string> | undefined;
    while (!next?.done && this.sinceTurn + text.length < TURN_CHARACTERS) {
      next = pieces.next();
      text += next.value ?? '';
    }
    this.sinceTurn += text.length;
    if (next?.done && isLast) return Boolean(this.response.end(text));
    return (text === '' || this.response.write(text)) && Boolean(next?.done);
  }

  private async writeRest(pieces: Iterator<string>, isLast: boolean): Promise<void> {
    do {
      if (this.response.writableNeedDrain) await this.drained();
      if (this.sinceTurn >= TURN_CHARACTERS) {
        await takeTurn();
        this.sinceTurn = 0;
      }
      this.open.signal.throwIfAborted();
    } while (!this.writeSome(pieces, isLast));
    this.writing = undefined;
  }

  private async drained(): Promise<void> {
    const { open } = this;
    const stall = setTimeout(() => {
      open.lease.isStalled = true;
      open.charge(UNREAD_BYTES);
    }, STALL_MS);
    await once(this.response, 'drain', { signal: open.signal }).catch(() => {});
    clearTimeout(stall);
    if (open.lease.isStalled) open.charge(-UNREAD_BYTES);
    open.lease.isStalled = false;
  }
}

type Explain = (error: unknown) => Failure;

export async function sendJson(reply: FastifyReply, json: Pieces, explain: Explain): Promise<void> {
  const writer = new ReplyWriter(reply, { 'content-type': 'application/json; charset=utf-8' });
  try {
    await writer.write(json, true);
  } catch (error) {
    explain(error);
    writer.response.destroy();
  }
}

export async function sendEvents(
  reply: FastifyReply,
  stream: EventStream,
  sseKeepAliveInterval: number | undefined,
  explain: Explain,
): Promise<void> {
  const writer = new ReplyWriter(reply, {
    'content-type': 'text/event-stream; charset=utf-8',
    'cache-control': 'no-cache',
    // Keeps nginx from holding the events back.
    'x-accel-buffering': 'no',
  });
  const { response } = writer;
  response.flushHeaders();
  const seconds = sseKeepAliveInterval || (stream.heartbeat ? HEARTBEAT_SECONDS : 0);
  const beat = (): void => {
    if (!writer.writing) writer.write(stream.heartbeat?.() ?? ': keep-alive\n\n')?.catch(() => {});
  };
  const timer = seconds > 0 ? setInterval(beat, 1000 * seconds) : undefined;
  try {
    for await (const event of stream.events) {
      if (event === '') continue;
      timer?.refresh();
      if (writer.writing) await writer.writing;
      const writing = writer.write(event);
      if (writing) await writing;
    }
    response.end();
  } catch (error) {
    const failure = explain(error);
    // No event can follow half of one.
    if (writer.writing || reply.request.open.hasClientLeft) response.destroy();
    else await writer.write(stream.failure(failure), true)?.catch(() => response.destroy());
  } finally {
    clearInterval(timer);
  }
}
