import { once } from 'node:events';
import type { OutgoingHttpHeaders } from 'node:http';
import type { FastifyReply } from 'fastify';
import type { EventStream } from '../endpoint.js';
import type { Failure } from '../errors.js';

/** For protocols with a heartbeat event, whose clients give up on a silent stream. */
const HEARTBEAT_SECONDS = 10;

/** Sends events only as fast as the client reads them, so a slow reader holds one socket buffer. */
export async function sendEvents(
  reply: FastifyReply,
  stream: EventStream,
  keepAliveSeconds: number | undefined,
  gone: AbortSignal,
  explain: (error: unknown) => Failure,
): Promise<void> {
  const response = reply.hijack().raw;
  response.writeHead(200, {
    ...(reply.getHeaders() as OutgoingHttpHeaders),
    'content-type': 'text/event-stream; charset=utf-8',
    'cache-control': 'no-cache',
    // Keeps nginx from holding the events back.
    'x-accel-buffering': 'no',
  });
  response.flushHeaders();
  const seconds = keepAliveSeconds || (stream.heartbeat ? HEARTBEAT_SECONDS : 0);
  const beat = (): void => {
    if (!response.writableNeedDrain) response.write(stream.heartbeat?.() ?? ': keep-alive\n\n');
  };
  const timer = seconds > 0 ? setInterval(beat, 1000 * seconds) : undefined;
  try {
    for await (const event of stream.events) {
      if (event === '') continue;
      timer?.refresh();
      if (!response.write(event)) await once(response, 'drain', { signal: gone });
    }
  } catch (error) {
    if (!gone.aborted) response.write(stream.failure(explain(error)));
  } finally {
    clearInterval(timer);
    response.end();
  }
}
