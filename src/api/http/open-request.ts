import { readFileSync } from 'node:fs';
import type { Socket } from 'node:net';
import type { FastifyInstance, FastifyReply } from 'fastify';
import { ApiError, type Failure } from '../errors.js';
import type { Completion } from '../generation/completion.js';
import { LIMITS } from '../limits.js';
import type { Lease, MemoryBudget } from '../memory-budget.js';

declare module 'fastify' {
  interface FastifyRequest {
    /** Absent only if the request was refused before it had a route. */
    open: OpenRequest;
  }
}

/** A request from its headers until its reply has been sent or its client has left. */
export class OpenRequest {
  readonly arrivedAt: number = process.uptime();
  /** Aborted at the end, or sooner with the `ApiError` that the client must get. */
  readonly signal: AbortSignal;
  readonly ended: Promise<void>;
  readonly lease: Lease;
  failure: Failure | undefined;
  completion: Completion | undefined;
  private readonly work = new AbortController();
  private resolveEnded = (): void => {};

  constructor(private readonly budget: MemoryBudget) {
    this.signal = this.work.signal;
    this.lease = budget.open((error) => this.work.abort(error));
    this.ended = new Promise((resolve) => {
      this.resolveEnded = resolve;
    });
  }

  get hasClientLeft(): boolean {
    return this.signal.aborted && !(this.signal.reason instanceof ApiError);
  }

  charge(bytes: number, isNew: boolean = false): void {
    if (bytes !== 0) this.budget.charge(this.lease, bytes, isNew);
  }

  end(): void {
    this.budget.close(this.lease);
    this.work.abort();
    this.resolveEnded();
  }
}

/** Leaves descriptors for threads that start late, and for a restart of the workers. */
function connectionLimit(): number {
  const descriptors = Number(/^Max open files +(\d+)/m.exec(readFileSync('/proc/self/limits', 'latin1'))?.[1] ?? 1e9);
  return Math.min(LIMITS.connections, Math.floor(Math.max(descriptors - 256, descriptors / 4)));
}

/** Gives each request its `open`. Past the limit on connections, the longest idle one closes, or else a POST gets 503. */
export function trackRequests(app: FastifyInstance, budget: MemoryBudget, ended: (reply: FastifyReply) => void): void {
  const limit = connectionLimit();
  const connections = new Map<Socket, Set<OpenRequest>>();
  const idle = new Set<Socket>();
  app.server.on('setSecureContext' in app.server ? 'secureConnection' : 'connection', (socket: Socket) => {
    const [oldest] = connections.size >= limit ? idle : [];
    if (oldest) forget(oldest.destroy());
    connections.set(socket, new Set());
    idle.add(socket);
    socket.once('close', () => forget(socket));
  });
  /** A pipelined reply gets no 'close' event of its own, so it is ended here. */
  function forget(socket: Socket): void {
    for (const open of connections.get(socket) ?? []) open.end();
    connections.delete(socket);
    idle.delete(socket);
  }

  app.decorateRequest('open');
  app.addHook('onRequest', async (request, reply) => {
    const [open, { socket }] = [new OpenRequest(budget), request];
    request.open = open;
    void open.ended.then(() => ended(reply));
    const siblings = connections.get(socket)?.add(open);
    if (!siblings) return open.end();
    idle.delete(socket);
    reply.raw.once('close', () => {
      open.end();
      siblings.delete(open);
      if (siblings.size === 0 && connections.has(socket)) idle.add(socket);
    });
    if (connections.size <= limit || request.method !== 'POST') return;
    reply.header('connection', 'close');
    throw new ApiError({ status: 503, message: `the server has reached its limit of ${limit} connections` });
  });
}
