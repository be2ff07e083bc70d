import type { FastifyInstance } from 'fastify';
import { ApiError } from '../errors.js';

/** Lets the open requests end, and refuses new ones. Health and metrics still answer. */
export class Drain {
  begun = false;
  open = 0;
  private emptied: (() => void) | undefined;

  attach(app: FastifyInstance): void {
    app.addHook('onRequest', async (request, reply) => {
      if (request.method !== 'POST') return;
      if (this.begun) {
        reply.header('connection', 'close');
        throw new ApiError({ status: 503, message: 'the server is shutting down' });
      }
      this.open++;
      void request.open.ended.then(() => {
        if (--this.open === 0) this.emptied?.();
      });
    });
  }

  /** Resolves when no request is open, or after `seconds`. */
  begin(seconds: number): Promise<void> {
    this.begun = true;
    return new Promise((resolve) => {
      this.emptied = resolve;
      if (this.open === 0) resolve();
      else setTimeout(resolve, 1000 * seconds).unref();
    });
  }
}
