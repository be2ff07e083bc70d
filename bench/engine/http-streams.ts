// The API thread's time for a decode step: detokenizing, metrics, and one event written to each stream's socket.
import { execFile } from 'node:child_process';
import { performance } from 'node:perf_hooks';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { pino } from 'pino';
import { Metrics } from '../../src/api/metrics.js';
import { Preparer } from '../../src/api/prepare/preparer.js';
import { buildServer } from '../../src/api/server.js';
import type { EngineObserver } from '../../src/engine/types.js';
import { startScripted } from '../../test/engine/scripted-engine.js';
import { DEMO_VOCABULARY } from '../../test/text/demo.js';

/** Steps must be slower than this thread, or several tokens share one event and the work looks smaller than it is. */
const STEP_MS = 20;

/** The mean time that this thread is busy from one step to the next, in microseconds. */
export async function apiThreadTime(streams: number, steps: number): Promise<number> {
  const metrics = new Metrics({ modelName: 'idle', contextLength: steps + 1, ranks: 1 });
  const times: number[] = [];
  let lastBusy = 0;
  const observer: EngineObserver = {
    notice: () => {},
    loading: () => {},
    died: () => {},
    report: (report) => {
      metrics.record(report);
      if (report.steps.length === 0) return;
      const busy = performance.eventLoopUtilization().active;
      if (report.generatedTokens === streams) times.push((busy - lastBusy) * 1000);
      lastBusy = busy;
    },
  };
  const engine = await startScripted({ stepMs: STEP_MS }, { ranks: 1, device: 'cuda' }, observer);
  const settings = { modelNames: ['idle'] as [string], modelPath: 'idle', maxLogprobs: 20 };
  const preparer = new Preparer({ vocabulary: DEMO_VOCABULARY, settings });
  const app = await buildServer({
    preparer,
    http: {},
    metrics,
    logger: pino({ level: 'error' }),
    engine: () => engine,
  });
  try {
    const url = await app.listen({ host: '127.0.0.1', port: 0 });
    const clients = fileURLToPath(new URL('stream-clients.ts', import.meta.url));
    await promisify(execFile)(process.execPath, ['--import', 'tsx', clients, url, `${streams}`, `${steps}`]);
    // The first half warms the compiler up.
    const warm = times.slice(times.length / 2);
    if (warm.length === 0) throw new Error(`the ${streams} streams never ran together: ask for more steps`);
    return warm.reduce((sum, time) => sum + time) / warm.length;
  } finally {
    await engine.close();
    await app.close();
  }
}
