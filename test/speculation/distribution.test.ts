// The scheduler against a real rank, with nothing between them but a chance to break the rule of acceptance.
import { beforeAll, expect, test } from 'vitest';
import { loadAddon } from '../../src/addon/load.js';
import { OutputResult, resultWordsOf, StepHeader, StepOutput } from '../../src/channel/layout.js';
import { ResultReader } from '../../src/channel/result-reader.js';
import { encodePlan } from '../../src/channel/step-plan.js';
import { StepWriter } from '../../src/channel/step-writer.js';
import { stepLimits } from '../../src/engine/planning/step-limits.js';
import { Scheduler } from '../../src/engine/scheduler/scheduler.js';
import type { SchedulerSink } from '../../src/engine/scheduler/types.js';
import type { GenerationRequest } from '../../src/engine/types.js';
import { loadRank } from '../../src/worker/rank.js';
import type { Rank } from '../../src/worker/rank-types.js';
import { rowsOf } from '../engine/fake-model.js';
import { GREEDY, requestFor, speculationFor } from '../support/engine/requests.js';
import { DEMO } from './demo.js';

const VOCABULARY = 1024;
const PAGES = 64;
const LIMITS = stepLimits({ rows: 128, sequences: 32, pageSize: 16, length: 16 }, VOCABULARY, true);

/** Tokens that the demo does not expect here, so that its trunk and its draft block disagree. */
const PROMPT = [272];
const ALLOWED = [684, 661, 850];
const SAMPLING = { ...GREEDY, temperature: 2, allowedTokens: ALLOWED, seed: 1n };
const SAMPLES = 1000;

/** Chance passes this once in a thousand times, with 8 degrees of freedom. */
const CRITICAL = 26.12;

type Tamper = (step: Int32Array, results: Int32Array) => void;

let rank: Rank;
beforeAll(() => {
  const addon = loadAddon();
  const tpGroup = { fd: addon.createRegion(addon.processGroupBytes(1)), rank: 0, size: 1, timeoutMs: 10_000 };
  const device = { kind: 'cpu', threads: 1, operands: 'float32' } as const;
  const settings = { modelPath: DEMO, tpGroup, device, limits: LIMITS, cache: { pages: PAGES }, minPages: 1 };
  rank = loadRank({ ...settings, logprobsMode: 'processed_logprobs', draftBlock: true }, () => {});
});

function run(request: GenerationRequest, sink: Partial<SchedulerSink>, tamper?: Tamper): void {
  const ignore = (): void => {};
  const writer = new StepWriter(LIMITS);
  const scheduler = new Scheduler(
    {
      ...{
        limits: LIMITS,
        vocabularySize: VOCABULARY,
        cachePages: PAGES,
        enablePrefixCaching: true,
        schedulingPolicy: 'fcfs',
      },
      ...{ prefillShare: LIMITS.rows, patienceSteps: 1000, maxOvertakes: 0, seed: 1n },
      speculation: speculationFor({ maxDrafts: 1, adaptive: false }),
    },
    {
      ...{ started: ignore, promptLogprob: ignore, promptRead: ignore, token: ignore, empty: ignore, drafts: ignore },
      preempted: ignore,
      failed: (_, error) => expect.fail(String(error)),
      ...sink,
    },
    ignore,
  );
  scheduler.add(0, { ...request, prompt: Int32Array.from(request.prompt) });
  const step = new Int32Array(LIMITS.stepWords);
  for (let plan = scheduler.schedule(); plan; plan = scheduler.schedule()) {
    rank.submit(step.subarray(0, encodePlan(plan, writer, step)));
    const results = new Int32Array(resultWordsOf(step));
    rank.collect(results);
    tamper?.(step, results);
    scheduler.complete(new ResultReader(step, results));
  }
}

/** Of each allowed token. A request for one token has no drafts. */
function chancesAfter(prompt: readonly number[]): number[] {
  let chances: number[] = [];
  run(requestFor(prompt, { maxTokens: 1, sampling: SAMPLING, logprobTokenIds: ALLOWED }), {
    token: (_request, _sample, _finish, results, output) => {
      chances = ALLOWED.map((_, index) => Math.exp(results.entryValue(output, index)));
    },
  });
  return chances;
}

/** Over the pairs of a first token and a second, which has a draft. */
function chiSquared(tamper?: Tamper): { statistic: number; accepted: number } {
  const samples = Array.from({ length: SAMPLES }, (): number[] => []);
  let accepted = 0;
  const sink: Partial<SchedulerSink> = {
    token: (_request, sample, _finish, results, output) => samples[sample]?.push(results.token(output)),
    drafts: (_request, _checked, count) => {
      accepted += count;
    },
  };
  run(requestFor(PROMPT, { n: SAMPLES, maxTokens: 3, sampling: SAMPLING }), sink, tamper);
  let statistic = 0;
  for (const [first, chance] of chancesAfter(PROMPT).entries()) {
    for (const [second, then] of chancesAfter([...PROMPT, ALLOWED[first] as number]).entries()) {
      const expected = SAMPLES * chance * then;
      const seen = samples.filter(([a, b]) => a === ALLOWED[first] && b === ALLOWED[second]).length;
      expect(expected).toBeGreaterThan(5);
      statistic += (seen - expected) ** 2 / expected;
    }
  }
  return { statistic, accepted };
}

const acceptEveryDraft: Tamper = (step, results) => {
  const rows = rowsOf(step);
  for (let output = 0; output < (step[StepHeader.outputCount] as number); output++) {
    const row = step[(step[StepHeader.outputsAt] as number) + output * StepOutput.size + StepOutput.row] as number;
    const next = rows[row + 1];
    if (next && next.sequence === rows[row]?.sequence)
      results[output * OutputResult.size + OutputResult.token] = next.token;
  }
};

test("sampled output keeps the model's distribution, with drafts both accepted and rejected", () => {
  const { statistic, accepted } = chiSquared();
  expect(statistic).toBeLessThan(CRITICAL);
  expect(accepted).toBeGreaterThan(0.2 * SAMPLES);
  expect(accepted).toBeLessThan(0.9 * SAMPLES);
});

test('the same test fails when every draft is accepted', () => {
  expect(chiSquared(acceptEveryDraft).statistic).toBeGreaterThan(2 * CRITICAL);
});
