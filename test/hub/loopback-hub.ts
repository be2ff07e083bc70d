// A hub on loopback, with a second port for its file store, as the real one has a second host.
import { createHash } from 'node:crypto';
import { once } from 'node:events';
import { createServer, type IncomingMessage, type RequestListener, type ServerResponse } from 'node:http';
import type { AddressInfo } from 'node:net';
import { onTestFinished } from 'vitest';

export const COMMIT = 'c0ffee'.padEnd(40, '0');
export const sha256 = (bytes: Uint8Array) => createHash('sha256').update(bytes).digest('hex');

export interface Hub {
  readonly endpoint: string;
  readonly requests: { host: 'hub' | 'store'; method: string; url: string; range?: string; token?: string }[];
  /** Answers a request in the hub's place by returning true. */
  interfere: (host: 'hub' | 'store', request: IncomingMessage, response: ServerResponse) => boolean;
  /** The store cuts each connection after this many bytes. */
  cutAfter: number;
}

async function listen(listener: RequestListener): Promise<string> {
  const server = createServer(listener).listen(0, '127.0.0.1');
  await once(server, 'listening');
  onTestFinished(() => void server.close().closeAllConnections());
  return `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
}

/** Serves the repository owner/model. */
export async function startHub(files: Record<string, Buffer>): Promise<Hub> {
  const logged =
    (host: 'hub' | 'store', listener: RequestListener): RequestListener =>
    (request, response) => {
      const { method = '', url = '', headers } = request;
      hub.requests.push({ host, method, url, range: headers.range, token: headers.authorization });
      if (!hub.interfere(host, request, response)) listener(request, response);
    };
  const store = await listen(
    logged('store', ({ url = '', headers }, response) => {
      const file = files[decodeURIComponent(url.slice(1))] as Buffer;
      const from = Number(/=(\d+)-/.exec(headers.range ?? '')?.[1] ?? 0);
      const range = from ? { 'content-range': `bytes ${from}-${file.length - 1}/${file.length}` } : {};
      response.writeHead(from ? 206 : 200, { 'content-length': file.length - from, ...range });
      if (from + hub.cutAfter >= file.length) response.end(file.subarray(from));
      else response.write(file.subarray(from, from + hub.cutAfter), () => response.socket?.end());
    }),
  );
  const endpoint = await listen(
    logged('hub', ({ url = '' }, response) => {
      const name = url.split(`/owner/model/resolve/${COMMIT}/`)[1] ?? '';
      const file = files[decodeURIComponent(name)];
      if (url === '/api/models/owner/model/revision/main') {
        response.end(JSON.stringify({ sha: COMMIT, siblings: Object.keys(files).map((rfilename) => ({ rfilename })) }));
      } else if (file) {
        const facts = { 'x-linked-size': file.length, 'x-linked-etag': `"${sha256(file)}"` };
        response.writeHead(302, { location: `${store}/${name}`, ...facts }).end();
      } else response.writeHead(401, { 'x-error-code': 'RepoNotFound' }).end();
    }),
  );
  const hub: Hub = { endpoint, requests: [], interfere: () => false, cutAfter: Infinity };
  return hub;
}
