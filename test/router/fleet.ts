// Replicas of the demo model behind the shipped configuration of vllm-router, all on loopback.
import { type ChildProcess, spawn } from 'node:child_process';
import { once } from 'node:events';
import { type AddressInfo, createServer } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { packagePath } from '../../src/package-root.js';
import { type RunningServer, startServer } from '../support/server.js';

export const BLOCK_SIZE = 16;

export const flagsFor = (pages: number): string[] =>
  `--device cpu --threads 1 --max-model-len 1024 --block-size ${BLOCK_SIZE} --num-gpu-blocks-override ${pages}`.split(
    ' ',
  );

async function freePort(): Promise<string> {
  const server = createServer().listen(0, '127.0.0.1');
  await once(server, 'listening');
  const { port } = server.address() as AddressInfo;
  await once(server.close(), 'close');
  return String(port);
}

export async function until(what: string, holds: () => Promise<boolean>): Promise<void> {
  for (let tries = 0; !(await holds().catch(() => false)); tries++) {
    if (tries === 600) throw new Error(`it never happened that ${what}`);
    await sleep(100);
  }
}

export class Fleet {
  readonly replicas: RunningServer[] = [];
  url = '';
  log = '';
  /** Of each replica's events and their replay. */
  private readonly ports: string[][] = [];
  private router: ChildProcess | undefined;

  constructor(
    private readonly policy: string,
    private readonly pages: number,
  ) {}

  private get hasFailed(): boolean {
    return this.router?.exitCode !== null;
  }

  async start(count: number): Promise<void> {
    for (let at = 0; at < count; at++) await this.startReplica(at);
    const port = await freePort();
    const replicas = this.replicas.map(({ url }, at) => [url, ...this.endpointsOf(at, '127.0.0.1')].join());
    const own = ['--host', '127.0.0.1', '--port', port, '--prometheus-port', await freePort()];
    const env = { PATH: process.env.PATH, POLICY: this.policy, MODEL: 'demo', BLOCK_SIZE: String(BLOCK_SIZE) };
    this.router = spawn(packagePath('configs/deploy/vllm-router.sh'), [...replicas, '--', ...own], { env });
    for (const stream of [this.router.stdout, this.router.stderr])
      stream?.on('data', (text) => {
        this.log += text;
      });
    this.url = `http://127.0.0.1:${port}`;
    await until('the router was ready', async () => this.hasFailed || (await fetch(`${this.url}/v1/models`)).ok);
    if (this.hasFailed) throw new Error(`the router has exited: ${this.log}`);
  }

  /** On the port of the one before it. */
  async startReplica(at: number): Promise<void> {
    this.ports[at] ??= await Promise.all([freePort(), freePort()]);
    const [endpoint, replay] = this.endpointsOf(at, 'lo');
    const events = JSON.stringify({ enable_kv_cache_events: true, endpoint, replay_endpoint: replay });
    const port = this.replicas[at] ? new URL(this.replicas[at].url).port : '0';
    this.replicas[at] = await startServer([
      ...flagsFor(this.pages),
      '--port',
      port,
      '--kv-events-config',
      events,
      '--shutdown-delay',
      '5',
    ]);
  }

  async close(): Promise<void> {
    this.router?.kill('SIGKILL');
    await Promise.all(this.replicas.map((replica) => replica.stop()));
  }

  private endpointsOf(at: number, host: string): string[] {
    return (this.ports[at] ?? []).map((port) => `tcp://${host}:${port}`);
  }
}
