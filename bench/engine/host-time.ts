// The host's time for a decode step: real workers run a program that does nothing, so all that is left is the
// scheduler, the ring and handing each token to its reader. The floor is the same ring and workers with no scheduler.
// The API's thread works beside the steps and gathers tokens when it lags, so it is also timed at a model's pace.
import { parseArgs } from 'node:util';
import { percentile } from '../../src/bench/percentile.js';
import { STEPS_IN_FLIGHT } from '../../src/channel/ring.js';
import { SchedulerEnd } from '../../src/channel/scheduler-end.js';
import type { SequencePlan } from '../../src/channel/step-plan.js';
import { defaultOutput } from '../../src/channel/step-writer.js';
import { Supervisor } from '../../src/engine/executor/supervisor.js';
import type { EnginePlan } from '../../src/engine/planning/plan.js';
import { launchEngine } from '../../src/engine/running-engine.js';
import type { Engine, EngineObserver } from '../../src/engine/types.js';
import { GREEDY, requestFor } from '../../test/support/engine/requests.js';
import { planScripted } from '../../test/support/engine/scripted-engine.js';
import { apiThreadTime, bareServerTime, cachePagesFor, throughHttp } from './http-streams.js';
import type { RoundOfStreams } from './stream-clients.js';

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
  const channel = new SchedulerEnd(supervisor.ring, plan.limits);
  const sampling = defaultOutput();
  const sequences = Array.from(
    { length: streams },
    (_, tableRow): SequencePlan => ({
      request: tableRow,
      sample: 0,
      tableRow,
      firstPage: 0,
      pages: [],
      position: 0,
      tokens: [0],
      nextToken: 0,
      promptLogprobs: undefined,
      sampling,
      seed: sampling,
      maskWords: 0,
      drafts: [],
      newDrafts: 0,
    }),
  );
  try {
    return await medianOfRounds(() => {
      for (let done = 0; done < steps; ) {
        while (channel.inFlight < STEPS_IN_FLIGHT) channel.publish({ sequences, rows: streams, outputs: streams }, []);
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

const ranks = Number(values.tp);
const rounded = (value: number, digits: number = 1): number => Number(value.toFixed(digits));
const backToBack: Record<string, number>[] = [];
const paced: Record<string, number>[] = [];
for (const { streams, microseconds } of TARGETS) {
  const plan = planScripted(
    {},
    { tensorParallelSize: ranks, device: 'cuda', numGpuBlocksOverride: cachePagesFor({ streams, steps }) },
  );
  const engine = await throughEngine(plan, streams);
  const floor = await throughRingAlone(plan, streams);
  const served = await throughHttp({ streams, steps }, ranks, ROUNDS);
  const median = (key: keyof RoundOfStreams): number =>
    percentile(
      served.map((round) => round[key]),
      0.5,
    );
  backToBack.push({
    streams,
    'target, us': microseconds,
    'us, to HTTP clients': rounded(median('microsecondsPerStep')),
    'tokens an event': rounded(median('tokensPerEvent')),
    "us, to the engine's readers": rounded(engine),
    'us, ring alone': rounded(floor),
    'readers over ring': rounded(engine / floor, 2),
  });

  const load = { streams, steps: Math.ceil(steps / 5) };
  const [api, bare] = [await apiThreadTime(load), await bareServerTime(load)];
  paced.push({
    streams,
    'us, API thread': rounded(api),
    'us, bare server': rounded(bare),
    ratio: rounded(api / bare, 2),
  });
}
console.log('Steps back to back');
console.table(backToBack);
console.log("Steps at a model's pace, with an event for each token");
console.table(paced);
