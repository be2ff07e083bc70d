import { once } from 'node:events';
import { lstatSync, unlinkSync } from 'node:fs';
import { type AddressInfo, connect } from 'node:net';
import type { FastifyInstance } from 'fastify';
import type { HttpSettings } from '../api/settings.js';
import { messageOf, UserError } from '../errors.js';
import { expandHome } from '../paths.js';

/** A server that was killed leaves its socket's file behind, and nothing answers there. */
async function removeIfStale(path: string): Promise<void> {
  if (!lstatSync(path, { throwIfNoEntry: false })?.isSocket()) return;
  const probe = connect(path);
  await once(probe, 'connect').catch((error: NodeJS.ErrnoException) => {
    if (error.code === 'ECONNREFUSED') unlinkSync(path);
  });
  probe.destroy();
}

function explain(error: unknown, { uds, host, port }: { uds: string | undefined; host: string; port: number }): string {
  const { code } = error as NodeJS.ErrnoException;
  const place = uds ? `the socket ${uds}` : `port ${port} on ${host}`;
  if (code === 'EADDRINUSE')
    return `${place} is already in use: stop what uses it, or choose another with --${uds ? 'uds' : 'port'}`;
  if (code === 'EADDRNOTAVAIL' || code === 'ENOTFOUND') return `--host ${host} is not an address of this machine`;
  return `cannot listen on ${place}: ${messageOf(error)}`;
}

/** Binds the server, and gives the URL at which this machine reaches it. */
export async function listen(app: FastifyInstance, http: HttpSettings): Promise<string> {
  const { host, port } = http;
  const uds = http.uds && expandHome(http.uds);
  await app.ready();
  try {
    if (uds) await removeIfStale(uds);
    await app.listen({ ...(uds ? { path: uds } : { host, port }), listenTextResolver: (at) => `listening on ${at}` });
  } catch (error) {
    throw new UserError(explain(error, { uds, host, port }));
  }
  if (uds) return `unix:${uds}`;
  const name = host === '0.0.0.0' ? '127.0.0.1' : host === '::' ? '::1' : host;
  const scheme = http.tls ? 'https' : 'http';
  return `${scheme}://${name.includes(':') ? `[${name}]` : name}:${(app.server.address() as AddressInfo).port}`;
}
