import { setTimeout as sleep } from 'node:timers/promises';
import type { FastifyInstance } from 'fastify';
import { ApiError } from '../errors.js';

/** Lets the open requests end, and refuses new ones. Health and metrics still answer. */
export class Drain {
  /** Health then says so. */
  begun = false;
  private refuses = false;
  /** The end of each open request. */
  readonly open = new Set<Promise<void>>();

  attach(app: FastifyInstance): void {
    app.addHook('onRequest', async (request, reply) => {
      if (request.method !== 'POST') return;
      if (this.refuses) {
        reply.header('connection', 'close');
        throw new ApiError({ status: 503, message: 'the server is shutting down' });
      }
      const { ended } = request.open;
      this.open.add(ended);
      void ended.then(() => this.open.delete(ended));
    });
  }

  /** New requests are taken for `delay` seconds more. It resolves when none is open after that, or `seconds` later. */
  async begin(seconds: number, delay: number): Promise<void> {
    this.begun = true;
    if (delay > 0) await sleep(1000 * delay, undefined, { ref: false });
    this.refuses = true;
    await Promise.race([Promise.all(this.open), sleep(1000 * seconds, undefined, { ref: false })]);
  }
}
