import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { Agent, type IncomingMessage, request } from 'node:http';
import { connect } from 'node:net';
import { text } from 'node:stream/consumers';
import { expect, onTestFinished, test } from 'vitest';
import { descriptorsOf, startServer } from '../support/server.js';

const NEED_THREADS = [{ user: 'u'.repeat(9000) }, { guided_json: { type: 'integer' } }];

async function serve(descriptors: number) {
  const server = await startServer(['--device', 'cpu'], {}, ['prlimit', `--nofile=${descriptors}`]);
  onTestFinished(async () => void (await server.stop()));
  const agent = new Agent({ keepAlive: true });
  const ask = async (fields: object): Promise<number | undefined> => {
    const call = request(`${server.url}/v1/completions`, { method: 'POST', agent });
    const [response] = (await once(call.end(JSON.stringify({ prompt: 'Hi', ...fields })), 'response')) as [
      IncomingMessage,
    ];
    await text(response);
    return response.statusCode;
  };
  const limitTo = (count: number) => execFileSync('prlimit', ['--pid', String(server.pid), `--nofile=${count}:`]);
  return { server, ask, limitTo };
}

test('a request whose thread finds no file descriptors gets a 503, and is served once there are some', async () => {
  const { server, ask, limitTo } = await serve(1024);
  expect(await ask({})).toBe(200);
  const [statuses, open] = [new Set<unknown>(), descriptorsOf(server.pid).length];
  for (const spare of [0, 3, 4, 5, 8, 12]) {
    limitTo(open + spare);
    for (const fields of NEED_THREADS) statuses.add(await ask(fields));
  }
  expect([...statuses].filter((status) => status !== 200)).toEqual([503]);
  limitTo(1024);
  for (const fields of NEED_THREADS) expect(await ask(fields)).toBe(200);
});

test('idle connections cannot use the descriptors up', async () => {
  const { server, ask } = await serve(300);
  const sockets = Array.from({ length: 400 }, () => connect(Number(new URL(server.url).port), '127.0.0.1'));
  await Promise.all(
    sockets.map((socket) =>
      once(
        socket.on('error', () => {}),
        'connect',
      ),
    ),
  );
  for (const fields of NEED_THREADS) expect(await ask(fields)).toBe(200);
  for (const socket of sockets) socket.destroy();
});
