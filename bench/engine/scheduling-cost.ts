// The scheduler's time for a step as its queue grows. No device is involved: every result is zeros.
import { parseArgs } from 'node:util';
import { percentile } from '../../src/bench/percentile.js';
import { ResultReader } from '../../src/channel/result-reader.js';
import { encodePlan } from '../../src/channel/step-plan.js';
import { StepWriter } from '../../src/channel/step-writer.js';
import { Scheduler } from '../../src/engine/scheduler/scheduler.js';
import { BatchWriter } from '../../src/engine/thread/batch-writer.js';
import { requestFor } from '../../test/support/engine/requests.js';
import { planScripted } from '../../test/support/engine/scripted-engine.js';
import { Random } from '../../test/support/random.js';

const { values } = parseArgs({ options: { steps: { type: 'string', default: '2000' } } });
const steps = Number(values.steps);
const ROUNDS = 5;

/** Keeps `waiting` requests in the queue: each one that ends is replaced, and that is timed too. */
function microsecondsPerStep(waiting: number, cachePages: number): number {
  const { limits, scheduling, vocabularySize } = planScripted({}, { device: 'cuda' });
  const writer = new StepWriter(limits);
  const batch = new BatchWriter((_, error) => {
    throw error;
  });
  const scheduler = new Scheduler({ ...scheduling, limits, vocabularySize, cachePages }, batch, () => {});
  const step = new Int32Array(limits.stepWords);
  const results = new ResultReader(step, new Int32Array(limits.resultWords));
  const random = new Random(1);
  const text = Int32Array.from({ length: 1 << 20 }, () => random.below(vocabularySize));
  let id = 0;
  const advance = (): void => {
    while (scheduler.queues.waiting.size < waiting) {
      const start = random.below(text.length - 1000);
      const prompt = text.subarray(start, start + 200 + random.below(800));
      scheduler.add(++id, {
        ...requestFor([], { maxTokens: 100 + random.below(200), priority: random.below(3) }),
        prompt,
      });
    }
    const plan = scheduler.schedule();
    if (!plan) throw new Error('the scheduler has requests and no step');
    encodePlan(plan, writer, step);
    scheduler.complete(results);
    batch.take();
  };
  for (let warmUp = 0; warmUp < 400; warmUp++) advance();
  const start = performance.now();
  for (let count = 0; count < steps; count++) advance();
  return ((performance.now() - start) * 1000) / steps;
}

const table: Record<string, string | number>[] = [];
for (const [boundBy, cachePages] of [
  ['sequences', 8192],
  ['cache', 1024],
] as const) {
  const queues = [100, 1000, 4000].map((waiting) => ({ waiting, times: [] as number[] }));
  for (let round = 0; round < ROUNDS; round++)
    for (const { waiting, times } of queues) times.push(microsecondsPerStep(waiting, cachePages));
  const base = percentile(queues[0]?.times ?? [], 0.5);
  for (const { waiting, times } of queues) {
    const time = percentile(times, 0.5);
    table.push({
      'bound by': boundBy,
      waiting,
      'us a step': Number(time.toFixed(1)),
      'over 100 waiting': Number((time / base).toFixed(2)),
      'linear would be': waiting / 100,
    });
  }
}
console.table(table);
