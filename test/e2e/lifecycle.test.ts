import { execFile, execFileSync, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, readFileSync } from 'node:fs';
import { get as getHttp, type IncomingMessage } from 'node:http';
import { get as getHttps } from 'node:https';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { expect, onTestFinished, test, vi } from 'vitest';
import { send } from '../api/harness.js';
import { isRunning, type RunningServer, spawnCli, startServer, workersOf } from '../support/server.js';
import { temporaryFolder } from '../support/temporary.js';

const CPU: readonly string[] = ['--device', 'cpu', '--threads', '1'];
const PATIENCE = { timeout: 300_000, interval: 20 };
const LONG = { prompt: 'Once upon a time', max_tokens: 2000, ignore_eos: true, n: 8 };
const lacks = (program: string): boolean => spawnSync(program, ['--version']).error !== undefined;

async function serve(...args: string[]): Promise<RunningServer> {
  const server = await startServer([...CPU, ...args]);
  onTestFinished(async () => void (await server.stop()));
  return server;
}

async function untilMetric({ url }: RunningServer, line: RegExp): Promise<void> {
  await vi.waitFor(async () => expect((await send(`${url}/metrics`)).text).toMatch(line), PATIENCE);
}

test.each([
  [
    'with restarts off, a killed worker',
    1,
    (_: number, workers: number[]) => process.kill(workers[1] as number, 'SIGKILL'),
  ],
  ['SIGINT', 0, (server: number) => process.kill(server, 'SIGINT')],
])('%s fails the open requests, exits with %i and leaves no process', async (_, exitCode, strike) => {
  const server = await serve('--tp', '2', '--max-restarts', '0');
  const workers = workersOf(server.pid);
  expect(workers.filter(isRunning)).toHaveLength(2);
  // As under nohup, this must change nothing.
  process.kill(server.pid, 'SIGHUP');
  const whole = send(`${server.url}/v1/completions`, LONG);
  await untilMetric(server, /^vllm:num_requests_running\S+ [1-9]/m);
  const stream = await fetch(`${server.url}/v1/completions`, {
    method: 'POST',
    body: JSON.stringify({ ...LONG, stream: true }),
  });
  strike(server.pid, workers);
  expect(await stream.text()).toMatch(/data: \{"error":.*\n\ndata: \[DONE\]\n\n$/);
  expect((await whole).json.error.code).toBe(503);
  const { code, stderr } = await server.exited;
  expect([code, workers.filter(isRunning)]).toEqual([exitCode, []]);
  expect(stderr).toMatch(exitCode === 0 ? /^$/ : /^octavo: the engine has stopped: .*rank 1.*\n$/);
});

test('health is 503 while the weights load, and a signal then stops the load', async () => {
  const cli = spawnCli(['serve', '--port', '0', ...CPU]);
  onTestFinished(async () => void (await cli.stop()));
  const [, url] = await cli.waitFor(/listening on ([^"]+)"/);
  const [worker] = await vi.waitUntil(() => workersOf(cli.pid).length > 0 && workersOf(cli.pid), {
    ...PATIENCE,
    interval: 5,
  });
  // A child that is stopped between fork and exec would block the server in its spawn.
  const isExecuted = (): boolean => !readFileSync(`/proc/${worker}/cmdline`, 'utf8').includes('cli/main.js');
  await vi.waitUntil(isExecuted, { ...PATIENCE, interval: 5 });
  // Held still, so that the load cannot finish first.
  process.kill(worker as number, 'SIGSTOP');
  expect((await send(`${url}/health`)).status).toBe(503);
  expect(await cli.stop()).toMatchObject({ code: 0, stderr: '', stdout: expect.not.stringContaining('ready at') });
  expect(isRunning(worker as number)).toBe(false);
});

test('a template that cannot render tool calls is reported at the start', async () => {
  const server = await serve('--chat-template', '{% for m in messages if m.tool_calls %}{{ m | novel }}{% endfor %}');
  expect(server.output()).toMatch(/sample conversation with tools, .* the filter novel is not supported/);
});

test('a full queue answers 429, and clients that leave free their places', async () => {
  const server = await serve('--max-num-seqs', '1', '--max-num-queued-seqs', '1');
  const clients = new AbortController();
  const hold = (): Promise<Response> =>
    fetch(`${server.url}/v1/completions`, {
      method: 'POST',
      body: JSON.stringify({ ...LONG, n: 1, stream: true }),
      signal: clients.signal,
    });
  await (await hold()).body?.getReader().read();
  const [worker] = workersOf(server.pid) as [number];
  // Held still, so that the first request cannot finish before the third is refused.
  process.kill(worker, 'SIGSTOP');
  await hold();
  const refused = await send(`${server.url}/v1/completions`, { prompt: 'Hi' });
  clients.abort();
  process.kill(worker, 'SIGCONT');
  expect([refused.status, refused.headers.get('retry-after')]).toEqual([429, '1']);
  await untilMetric(server, /finished_reason="abort"\} 2/);
  expect((await send(`${server.url}/v1/completions`, { prompt: 'Hi' })).status).toBe(200);
});

test.skipIf(lacks('curl'))(
  'on a Unix socket, the curl that it prints works, and the socket goes when it stops',
  async () => {
    const socketPath = join(temporaryFolder(), 'octavo.sock');
    const server = await serve('--uds', socketPath, '--log-format', 'pretty');
    const [command] = await server.waitFor(/curl .*\n.*\n/);
    const { stdout } = await promisify(execFile)('sh', ['-c', command], { env: { PATH: process.env.PATH } });
    expect(JSON.parse(stdout).choices[0].text).toBe(' Paris.');
    const [response] = (await once(getHttp({ socketPath, path: '/health' }), 'response')) as [IncomingMessage];
    expect(response.resume().statusCode).toBe(200);
    expect((await server.stop()).stdout).toMatch(/loading weights: 100%/);
    expect(existsSync(socketPath)).toBe(false);
  },
);

test.skipIf(lacks('openssl'))('it serves TLS', async () => {
  const [key, cert] = ['key.pem', 'cert.pem'].map((name) => join(temporaryFolder(), name)) as [string, string];
  const request =
    'req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1';
  execFileSync('openssl', [...request.split(' '), '-keyout', key, '-out', cert], { stdio: 'ignore' });
  const { url } = await serve('--ssl-keyfile', key, '--ssl-certfile', cert);
  const [response] = (await once(getHttps(`${url}/health`, { ca: readFileSync(cert) }), 'response')) as [
    IncomingMessage,
  ];
  expect(response.resume().statusCode).toBe(200);
});
