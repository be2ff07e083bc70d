// The host's time for a decode step: real workers run a program that does nothing, so all that is left is the
// scheduler, the ring and handing each token to its reader. The floor is the same ring and workers with no scheduler.
// The API's thread, which works beside the steps rather than between them, is timed apart.
import { parseArgs } from 'node:util';
import { percentile } from '../../src/bench/percentile.js';
import { STEPS_IN_FLIGHT } from '../../src/channel/ring.js';
import { SchedulerEnd } from '../../src/channel/scheduler-end.js';
import { plainOutput, StepWriter } from '../../src/channel/step-writer.js';
import type { EnginePlan } from '../../src/engine/plan.js';
import { launchEngine } from '../../src/engine/running-engine.js';
import { Supervisor } from '../../src/engine/supervisor.js';
import type { Engine, EngineObserver } from '../../src/engine/types.js';
import { GREEDY, requestFor } from '../../test/engine/requests.js';
import { planScripted } from '../../test/engine/scripted-engine.js';
import { apiThreadTime } from './http-streams.js';

const { values } = parseArgs({
  options: { steps: { type: 'string', default: '3000' }, tp: { type: 'string', default: '1' } },
});
const steps = Number(values.steps);
const ROUNDS = 5;
const TARGETS = [
  { streams: 1, microseconds: 100 },
  { streams: 256, microseconds: 1000 },
];

async function medianOfRounds(round: () => Promise<void> | void): Promise<number> {
  await round();
  const times: number[] = [];
  while (times.length < ROUNDS) {
    const start = performance.now();
    await round();
    times.push(((performance.now() - start) * 1000) / steps);
  }
  return percentile(times, 0.5);
}

async function readStream(engine: Engine, stream: number): Promise<void> {
  const request = requestFor([stream], { maxTokens: steps, sampling: { ...GREEDY, temperature: 1 } });
  let tokens = 0;
  for await (const event of engine.generate(request)) if (event.type === 'tokens') tokens += event.tokens.length;
  if (tokens !== steps) throw new Error(`a stream got ${tokens} of its ${steps} tokens`);
}

async function throughEngine(plan: EnginePlan, streams: number): Promise<number> {
  const silent: EngineObserver = { notice: () => {}, loading: () => {}, report: () => {}, died: () => {} };
  const engine = await launchEngine(plan, silent);
  try {
    return await medianOfRounds(async () => {
      await Promise.all(Array.from({ length: streams }, (_, stream) => readStream(engine, stream)));
    });
  } finally {
    await engine.close();
  }
}

async function throughRingAlone(plan: EnginePlan, streams: number): Promise<number> {
  const supervisor = await new Promise<Supervisor>((resolve, failed) => {
    const starting = new Supervisor(plan, { loading: () => {}, ready: () => resolve(starting), failed });
    starting.start();
  });
  const channel = new SchedulerEnd(supervisor.ring);
  const writer = new StepWriter(plan.limits);
  const output = plainOutput();
  try {
    return await medianOfRounds(() => {
      for (let done = 0; done < steps; ) {
        while (channel.inFlight < STEPS_IN_FLIGHT) {
          for (let stream = 0; stream < streams; stream++) writer.addOutput(writer.addRow(0, 0, stream), output);
          channel.publish(writer);
        }
        const { doorbell } = channel;
        if (channel.oldestResults()) {
          channel.retire();
          done++;
        } else channel.wait(doorbell, 1000);
      }
    });
  } finally {
    await supervisor.stop(true);
  }
}

const table: Record<string, number>[] = [];
for (const { streams, microseconds } of TARGETS) {
  const cachePages = streams * Math.ceil((steps + 1) / 64);
  const plan = planScripted({}, { ranks: Number(values.tp), device: 'cuda', cachePages: 2 * cachePages });
  const engine = await throughEngine(plan, streams);
  const floor = await throughRingAlone(plan, streams);
  const api = await apiThreadTime(streams, Math.ceil(steps / 5));
  table.push({
    streams,
    'us a step': Number(engine.toFixed(1)),
    'us, ring alone': Number(floor.toFixed(1)),
    'over the ring alone': Number((engine / floor).toFixed(2)),
    'us, API thread': Number(api.toFixed(1)),
    'target, us': microseconds,
  });
}
console.table(table);
