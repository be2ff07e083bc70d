import { setTimeout as sleep } from 'node:timers/promises';
import type { FastifyInstance } from 'fastify';
import { ApiError } from '../errors.js';

/** Lets the open requests end, and refuses new ones. Health and metrics still answer. */
export class Drain {
  begun = false;
  /** The end of each open request. */
  readonly open = new Set<Promise<void>>();

  attach(app: FastifyInstance): void {
    app.addHook('onRequest', async (request, reply) => {
      if (request.method !== 'POST') return;
      if (this.begun) {
        reply.header('connection', 'close');
        throw new ApiError({ status: 503, message: 'the server is shutting down' });
      }
      const { ended } = request.open;
      this.open.add(ended);
      void ended.then(() => this.open.delete(ended));
    });
  }

  /** Resolves when no request is open, or after `seconds`. */
  async begin(seconds: number): Promise<void> {
    this.begun = true;
    await Promise.race([Promise.all(this.open), sleep(1000 * seconds, undefined, { ref: false })]);
  }
}
