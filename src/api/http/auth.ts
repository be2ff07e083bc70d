import { createHash, timingSafeEqual } from 'node:crypto';
import type { FastifyInstance, FastifyRequest } from 'fastify';
import { ApiError } from '../errors.js';

/** Probes and scrapers carry no key. */
export const OPEN_ROUTES: ReadonlySet<string | undefined> = new Set(['/health', '/ping', '/metrics']);

/** Digests have one length, so comparing them tells nothing about a key's. */
const digest = (key: string): Buffer => createHash('sha256').update(key).digest();

function offeredKeys({ headers }: FastifyRequest): string[] {
  const bearer = /^bearer +(.+)$/i.exec(headers.authorization ?? '')?.[1];
  return [bearer, headers['x-api-key']].filter((key) => typeof key === 'string');
}

/** Goes by the route that matched, not by the URL, and runs before the body is read. */
export function requireApiKey(app: FastifyInstance, keys: readonly string[]): void {
  const known = keys.map(digest);
  app.addHook('onRequest', async (request, reply) => {
    if (OPEN_ROUTES.has(request.routeOptions.url)) return;
    const offered = offeredKeys(request).map(digest);
    if (offered.flatMap((key) => known.map((other) => timingSafeEqual(key, other))).includes(true)) return;
    reply.header('www-authenticate', 'Bearer');
    throw new ApiError({ status: 401, message: 'the API key is missing or wrong' });
  });
}
