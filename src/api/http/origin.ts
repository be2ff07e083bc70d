import { isIP } from 'node:net';
import type { FastifyInstance, FastifyRequest } from 'fastify';
import { ApiError, quoted } from '../errors.js';

/** Not by any other name, since a page's author can point its name at this machine. */
function isOwn(origin: string, { host, hostname, protocol }: FastifyRequest): boolean {
  return origin === `${protocol}://${host}` && (hostname === 'localhost' || isIP(hostname.replace(/[[\]]/g, '')) > 0);
}

/** CORS only hides the reply: a browser sends a plain POST from any page without asking first. */
export function refuseForeignOrigins(app: FastifyInstance, allowed: readonly string[]): void {
  if (allowed.includes('*')) return;
  app.addHook('onRequest', async (request) => {
    const { origin } = request.headers;
    if (origin === undefined || allowed.includes(origin) || isOwn(origin, request)) return;
    throw new ApiError({ status: 403, message: `the origin ${quoted(origin)} is not among --allowed-origins` });
  });
}
