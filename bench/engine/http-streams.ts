// Decode steps that end at HTTP clients: the engine, detokenizing, metrics, and events written to sockets.
import { execFile } from 'node:child_process';
import { once } from 'node:events';
import { createServer, type ServerResponse } from 'node:http';
import type { AddressInfo } from 'node:net';
import { performance } from 'node:perf_hooks';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { pino } from 'pino';
import { HTTP_FLAGS, REQUEST_FLAGS } from '../../src/api/flags.js';
import { Metrics } from '../../src/api/metrics.js';
import { Preparer } from '../../src/api/prepare/preparer.js';
import { buildServer } from '../../src/api/server.js';
import { sumOf } from '../../src/bench/sum.js';
import type { EngineObserver, EngineReport } from '../../src/engine/types.js';
import { resolve } from '../../src/flags/flag.js';
import { startScripted } from '../../test/support/engine/scripted-engine.js';
import { DEMO_VOCABULARY } from '../../test/support/text/demo.js';
import type { RoundOfStreams } from './stream-clients.js';

/** For one event a token, steps must be slower than the API's thread. */
const STEP_MS = 25;

export interface Load {
  readonly streams: number;
  readonly steps: number;
}

/** Twice what the streams fill, so that none is preempted. */
export const cachePagesFor = ({ streams, steps }: Load): number => 2 * streams * Math.ceil((steps + 1) / 64);

async function readRounds(url: string, { streams, steps }: Load, rounds: number): Promise<RoundOfStreams[]> {
  const clients = fileURLToPath(new URL('stream-clients.ts', import.meta.url));
  const counts = [streams, steps, rounds].map(String);
  const { stdout } = await promisify(execFile)(process.execPath, ['--import', 'tsx', clients, url, ...counts]);
  return JSON.parse(stdout) as RoundOfStreams[];
}

async function serveRounds(
  load: Load,
  { ranks, rounds, stepMs }: { ranks: number; rounds: number; stepMs: number },
  watch: (report: EngineReport) => void = () => {},
): Promise<RoundOfStreams[]> {
  const metrics = new Metrics({ modelName: 'idle', contextLength: load.steps + 1, ranks });
  const observer: EngineObserver = {
    notice: () => {},
    loading: () => {},
    died: () => {},
    report: (report) => {
      metrics.record(report);
      watch(report);
    },
  };
  const engine = await startScripted(
    { stepMs },
    { tensorParallelSize: ranks, device: 'cuda', numGpuBlocksOverride: cachePagesFor(load) },
    observer,
  );
  const settings = { modelNames: ['idle'] as [string], modelPath: 'idle', ...resolve(REQUEST_FLAGS) };
  const preparer = new Preparer({ vocabulary: DEMO_VOCABULARY, settings });
  const logger = pino({ level: 'error' });
  const app = await buildServer({
    preparer,
    http: resolve(HTTP_FLAGS, { disableUvicornAccessLog: true }),
    metrics,
    logger,
    engine: () => engine,
  });
  try {
    return await readRounds(await app.listen({ host: '127.0.0.1', port: 0 }), load, rounds);
  } finally {
    await engine.close();
    await app.close();
  }
}

/** Steps back to back, timed by the clients. A first round warms the compiler up, and is left out. */
export async function throughHttp(load: Load, ranks: number, rounds: number): Promise<RoundOfStreams[]> {
  return (await serveRounds(load, { ranks, rounds: rounds + 1, stepMs: 0 })).slice(1);
}

/** Gathers the time for which this thread is busy from one step to the next. */
class BusyTimes {
  private readonly times: number[] = [];
  private last = 0;

  step(counts: boolean): void {
    const busy = performance.eventLoopUtilization().active;
    if (counts) this.times.push((busy - this.last) * 1000);
    this.last = busy;
  }

  /** The first half warms the compiler up. */
  get meanMicroseconds(): number {
    const warm = this.times.slice(this.times.length / 2);
    if (warm.length === 0) throw new Error('the streams never ran together: ask for more steps');
    return sumOf(warm, (time) => time) / warm.length;
  }
}

/** The API thread's busy time for a step, where every token has an event of its own. */
export async function apiThreadTime(load: Load): Promise<number> {
  const busy = new BusyTimes();
  await serveRounds(load, { ranks: 1, rounds: 1, stepMs: STEP_MS }, (report) => {
    if (report.steps.length > 0) busy.step(report.generatedTokens === load.streams);
  });
  return busy.meanMicroseconds;
}

/** Its floor: a bare Node server that writes a fixed event of the same size to each stream, at the same pace. */
export async function bareServerTime(load: Load): Promise<number> {
  const event = (fields: string): string => `${`data: {${fields}}`.padEnd(230)}\n\n`;
  const [token, last] = [event(''), event('"finish_reason":"length"')];
  const responses: ServerResponse[] = [];
  const busy = new BusyTimes();
  let sent = 0;
  const timer = setInterval(() => {
    if (responses.length < load.streams) return;
    busy.step(true);
    if (++sent < load.steps) for (const response of responses) response.write(token);
    else for (const response of responses.splice(0)) response.end(last);
  }, STEP_MS);
  const server = createServer((_, response) => responses.push(response)).listen(0, '127.0.0.1');
  try {
    await once(server, 'listening');
    await readRounds(`http://127.0.0.1:${(server.address() as AddressInfo).port}`, load, 1);
    return busy.meanMicroseconds;
  } finally {
    clearInterval(timer);
    server.close();
  }
}
