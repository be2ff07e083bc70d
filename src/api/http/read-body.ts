import { on } from 'node:events';
import type { FastifyRequest } from 'fastify';
import { MIB } from '../../units.js';
import { ApiError } from '../errors.js';
import { LIMITS } from '../limits.js';
import { STALL_MS } from '../memory-budget.js';
import { takeTurn } from './turns.js';

const TURN_BYTES: number = 256 << 10;

function checkSize(bytes: number): void {
  if (bytes > LIMITS.bodyBytes)
    throw new ApiError({ status: 413, message: `the body passes the limit of ${LIMITS.bodyBytes / MIB} MiB` });
}

/** A body counts against the memory budget as it arrives. Its buffer is resizable, which frees it with no collection. */
export async function readBody({ raw, headers, open }: FastifyRequest): Promise<ArrayBuffer> {
  const maxByteLength = Number(headers['content-length'] ?? LIMITS.bodyBytes);
  checkSize(maxByteLength);
  const body = new ArrayBuffer(0, { maxByteLength });
  let idleMs = 0;
  const watch = setInterval(() => {
    open.lease.isStalled = idleMs > 0;
    idleMs += STALL_MS;
    if (idleMs <= 1000 * LIMITS.uploadIdleSeconds) return;
    const message = `the upload has been silent past the limit of ${LIMITS.uploadIdleSeconds} seconds`;
    open.lease.revoke(new ApiError({ status: 408, message }));
  }, STALL_MS);
  try {
    for await (const [chunk] of on(raw, 'data', { signal: open.signal, close: ['end'], highWaterMark: 1 })) {
      [idleMs, open.lease.isStalled] = [0, false];
      const [start, end] = [body.byteLength, body.byteLength + chunk.length];
      checkSize(end);
      body.resize(end);
      new Uint8Array(body).set(chunk, start);
      open.charge(chunk.length, true);
      if (start % TURN_BYTES > end % TURN_BYTES) await takeTurn();
    }
    open.signal.throwIfAborted();
    return body;
  } catch (error) {
    body.resize(0);
    throw open.signal.reason ?? error;
  } finally {
    clearInterval(watch);
    open.lease.isStalled = false;
  }
}
