import { describe, expect, test } from 'vitest';
import { CARRIED, LAST_SAMPLED } from '../../src/channel/layout.js';
import type { Constraint } from '../../src/engine/types.js';
import { GREEDY, requestFor, speculationFor } from '../support/engine/requests.js';
import { Random } from '../support/random.js';
import { POISON } from './fake-model.js';
import { type Outcome, Simulation } from './simulation.js';

function text(length: number, seed: number): number[] {
  const random = new Random(seed);
  return Array.from({ length }, () => random.below(POISON));
}

function tokensOf(outcome: Outcome, sample = 0): number[] {
  return outcome.samples[sample]?.tokens ?? [];
}

function constraintWith(fields: Partial<Constraint>): Constraint {
  return { fillMask: () => false, accept: () => {}, dispose: () => {}, ...fields };
}

/** How many steps ended with none queued behind them. */
function waitsIn(simulation: Simulation): number {
  let waits = 0;
  for (let ended = 1; simulation.advance(); ended++) if (simulation.steps.length === ended) waits++;
  return waits;
}

describe('steps', () => {
  test('the next is planned before this one ends, and none past the last token', () => {
    const simulation = new Simulation();
    simulation.run(requestFor([1, 2, 3], { maxTokens: 3 }));
    expect(simulation.steps.map((rows) => rows.map(({ token }) => token))).toEqual([
      [1, 2, 3],
      [LAST_SAMPLED],
      [LAST_SAMPLED],
    ]);
  });

  describe('with drafts from the block', () => {
    const speculation = speculationFor({ maxDrafts: 3, adaptive: false });

    test('the next names the drafts that this one will leave on the device', () => {
      const simulation = new Simulation({ speculation });
      simulation.add(requestFor([1, 2, 3], { maxTokens: 30 }));
      while (simulation.plan());
      const carried = (first: number) =>
        [0, 1, 2, 3].map((place) => ({ token: CARRIED - place, position: first + place, sequence: 0 }));
      expect(simulation.steps.slice(1)).toEqual([carried(3)]);
      simulation.complete();
      simulation.plan();
      expect(simulation.steps[2]).toEqual(carried(7));
    });

    test.each([0, 60])('only the last step has none behind it as requests come and go, with min_tokens %i', (least) => {
      const simulation = new Simulation({ speculation });
      for (let at = 0; at < 12; at++) {
        const maxTokens = 5 + 4 * at;
        simulation.add(requestFor(text(3 + at, at), { maxTokens, minTokens: Math.min(least, maxTokens) }));
      }
      expect(waitsIn(simulation)).toBe(1);
      expect(simulation.drafts.accepted).toBeGreaterThan(100);
      expect(simulation.drafts.checked).toBeGreaterThan(simulation.drafts.accepted);
    });

    test.each([
      ['min_tokens', { minTokens: 100, stopTokens: [3] }],
      ['a banned phrase', { sampling: { ...GREEDY, bannedSequences: [[1, 2, 3]] } }],
    ])('no step waits for the one before under %s', (_, fields) => {
      const simulation = new Simulation({ speculation });
      simulation.add(requestFor([1], { maxTokens: 200, ...fields }));
      expect(waitsIn(simulation)).toBe(1);
    });
  });

  describe('with drafts from the lookup', () => {
    const settings = { method: 'ngram', maxDrafts: 3, adaptive: false, maxNgram: 6 } as const;
    const lookingUp = (minNgram: number, device: 'cpu' | 'cuda' = 'cuda'): Simulation =>
      new Simulation({ speculation: speculationFor({ ...settings, minNgram, device }) });
    const request = requestFor(text(9, 1), { maxTokens: 600, sampling: { ...GREEDY, allowedTokens: [3, 20] } });

    test.each([1, 2, 4, 6])('none waits, and waiting would save none, with matches of %i', (minNgram) => {
      const [ahead, waiting] = [lookingUp(minNgram), lookingUp(minNgram)];
      const [outcome, expected] = [ahead.add(request), waiting.add(request)];
      for (let step = 0; step < 300; step++) {
        ahead.advance();
        waiting.plan();
        waiting.complete();
        expect(ahead.steps).toHaveLength(step + 2);
        expect(tokensOf(outcome)).toHaveLength(tokensOf(expected).length);
      }
      expect(outcome.samples).toEqual(expected.samples);
      expect(ahead.drafts).toEqual(waiting.drafts);
      expect(ahead.drafts.accepted).toBeGreaterThan(20);
    });

    test('a CPU waits where a GPU would pad, and finds the same drafts', () => {
      const [cpu, gpu] = [lookingUp(6, 'cpu'), lookingUp(6)];
      const [outcome, expected] = [cpu.add(request), gpu.run(request)];
      const waits = waitsIn(cpu);
      const paddingIn = ({ steps, drafts }: Simulation): number =>
        steps.slice(1).reduce((rows, step) => rows + step.length - 1, 0) - drafts.checked;
      expect(outcome.samples).toEqual(expected.samples);
      expect(cpu.drafts.accepted).toBe(gpu.drafts.accepted);
      expect(paddingIn(cpu)).toBe(0);
      expect(paddingIn(gpu)).toBeGreaterThan(20);
      expect(waits).toBeLessThan(cpu.steps.length - 5);
    });

    test('text that does not repeat gets rows for drafts only before the first lookup is back', () => {
      const simulation = lookingUp(5);
      simulation.run(requestFor(text(9, 1), { maxTokens: 100 }));
      expect(simulation.steps.map((rows) => rows.length)).toEqual([9, 4, ...Array(98).fill(1)]);
      expect(simulation.drafts.checked).toBe(0);
    });
  });

  test('prompt logprobs are computed in slices no larger than the limit on outputs', () => {
    const simulation = new Simulation({ outputs: 8 });
    const outcome = simulation.run(requestFor(text(21, 1), { maxTokens: 0, promptLogprobs: 1 }));
    expect(simulation.steps.map((rows) => rows.length)).toEqual([8, 8, 4]);
    expect(outcome.promptLogprobs).toHaveLength(20);
    expect(outcome.samples[0]?.finish).toBe('length');
  });

  test('a plan says what each sequence does', () => {
    const simulation = new Simulation({ rows: 16 });
    const prompt = text(20, 1);
    simulation.run(requestFor(prompt, { maxTokens: 2 }));
    const [first, second, third] = simulation.plans.map(({ sequences }) => sequences[0]);
    expect(simulation.plans.map(({ rows, outputs }) => [rows, outputs])).toEqual([
      [16, 0],
      [4, 1],
      [1, 1],
    ]);
    const tokens = Int32Array.from(prompt.slice(0, 16));
    expect(first).toMatchObject({ position: 0, tokens, nextToken: prompt[16], firstPage: 0, sampling: undefined });
    expect(second).toMatchObject({
      position: 16,
      firstPage: 1,
      pages: [expect.any(Number)],
      sampling: { promptLength: 20 },
    });
    expect(third).toMatchObject({ position: 20, tokens: [LAST_SAMPLED], pages: [] });
  });

  test('a sequence under a constraint is in every step, and each is queued behind the last', () => {
    const simulation = new Simulation();
    let next = 7;
    const counting = constraintWith({
      fillMask: (mask) => Boolean(mask.fill(1 << next, 0, 1)),
      accept: () => void next++,
    });
    simulation.add(requestFor([1], { maxTokens: 6 }));
    const outcome = simulation.add(requestFor([2], { maxTokens: 6 }), [counting]);
    expect(waitsIn(simulation)).toBe(1);
    expect(simulation.steps.map((rows) => rows.length)).toEqual([2, 2, 2, 2, 2, 2]);
    expect(tokensOf(outcome)).toEqual([7, 8, 9, 10, 11, 12]);
  });

  test('a constraint that is late loses one sample, sits out until it is ready, and gets the same tokens', async () => {
    const simulation = new Simulation();
    let release: (() => void) | undefined;
    const accept = () => (release ? undefined : new Promise<void>((resolve) => (release = resolve)));
    const request = requestFor([2], { maxTokens: 4 });
    const slow = simulation.add(request, [constraintWith({ accept })]);
    const other = simulation.run(requestFor([1], { maxTokens: 5 }));
    expect(simulation.steps.map((rows) => rows.length)).toEqual([2, 2, 1, 1, 1]);
    expect([tokensOf(slow).length, tokensOf(other).length]).toEqual([1, 5]);
    release?.();
    await Promise.resolve();
    simulation.drain();
    expect(slow.samples).toEqual(new Simulation().run(request).samples);
  });

  test.each<[string, Partial<Constraint>]>([
    ['fillMask throws', { fillMask: () => JSON.parse('') }],
    ['accept throws', { accept: () => JSON.parse('') }],
    ['accept rejects', { accept: async () => JSON.parse('') }],
  ])('a request fails alone when %s', async (_, fields) => {
    const simulation = new Simulation();
    const failing = simulation.add(requestFor([1]), [constraintWith(fields)]);
    const other = simulation.run(requestFor([2]));
    await Promise.resolve();
    expect(failing.error).toBeInstanceOf(SyntaxError);
    expect(tokensOf(other)).toHaveLength(4);
    expect(simulation.scheduler.openRequests).toBe(0);
  });

  test('samples differ, a seed repeats them, and requests without one differ', () => {
    const simulation = new Simulation();
    const draw = (seed?: bigint): string[] =>
      simulation
        .run(requestFor([1], { n: 3, maxTokens: 8, sampling: { ...GREEDY, temperature: 1, seed } }))
        .samples.map(({ tokens }) => tokens.join());
    expect(draw(-5n)).toEqual(draw(-5n));
    expect(new Set([...draw(-5n), ...draw(-4n), ...draw(), ...draw()]).size).toBe(12);
  });
});

describe('the prefix cache', () => {
  test("a second turn computes only what is new, the first turn's output included", () => {
    const simulation = new Simulation();
    const prompt = text(100, 1);
    const first = simulation.run(requestFor(prompt, { maxTokens: 30 }));
    const before = simulation.totalRows;
    const second = simulation.run(requestFor([...prompt, ...tokensOf(first), ...text(10, 2)], { maxTokens: 1 }));
    expect([first.cachedTokens, second.cachedTokens]).toEqual([0, 128]);
    expect(simulation.totalRows - before).toBe(12);
    expect(simulation.scheduler.counters).toMatchObject({ prefixQueries: 240, prefixHits: 128, promptTokens: 240 });
  });

  test('a prompt that is cached whole still has its last token computed', () => {
    const simulation = new Simulation();
    simulation.run(requestFor(text(64, 1)));
    expect(simulation.run(requestFor(text(64, 1))).cachedTokens).toBe(48);
  });

  test('equal pages after different prefixes do not match', () => {
    const simulation = new Simulation();
    simulation.run(requestFor([...text(16, 1), ...text(33, 3)]));
    simulation.run(requestFor([...text(16, 2), 0]));
    expect(simulation.run(requestFor([...text(16, 2), ...text(33, 3)])).cachedTokens).toBe(16);
  });

  test('salts share nothing with each other, or with no salt', () => {
    const simulation = new Simulation();
    const cached = [undefined, 'a', 'b', 'a', undefined].map(
      (cacheSalt) => simulation.run(requestFor(text(40, 1), { cacheSalt })).cachedTokens,
    );
    expect(cached).toEqual([0, 0, 0, 32, 32]);
  });

  test('the samples of a request share its prompt', () => {
    const simulation = new Simulation();
    const outcome = simulation.run(requestFor(text(200, 1), { n: 4, maxTokens: 1 }));
    expect(simulation.totalRows).toBe(200 + 3 * 8);
    expect(outcome.cachedTokens).toBe(0);
  });

  test('requests that arrive together compute their common prefix about once', () => {
    const simulation = new Simulation();
    for (const tail of [40, 30, 20, 10]) simulation.add(requestFor([...text(640, 1), ...text(tail, tail)]));
    simulation.drain();
    expect(simulation.totalRows).toBeLessThan(1.1 * 740);
  });

  test('the least recently used prefix goes first, from its end', () => {
    const simulation = new Simulation({ cachePages: 9, length: 128 });
    const ask = (seed: number, length = 65): number | undefined =>
      simulation.run(requestFor(text(length, seed), { maxTokens: 1 })).cachedTokens;
    expect([ask(1), ask(2), ask(1), ask(3, 33), ask(1), ask(2)]).toEqual([0, 0, 64, 0, 64, 32]);
  });

  test('repeating a prompt does not fill the cache with copies', () => {
    const simulation = new Simulation({ cachePages: 8, length: 128 });
    simulation.run(requestFor(text(33, 1)));
    for (let repeat = 0; repeat < 10; repeat++) simulation.run(requestFor(text(32, 2), { maxTokens: 20 }));
    expect(simulation.run(requestFor(text(33, 1))).cachedTokens).toBe(32);
  });

  test('it is not read when it is off, after a reset, or when prompt logprobs are wanted', () => {
    const request = requestFor(text(40, 1));
    const off = new Simulation({ enablePrefixCaching: false });
    off.run(request);
    expect(off.run(request).cachedTokens).toBe(0);
    const on = new Simulation();
    on.run(request);
    expect(on.run({ ...request, promptLogprobs: 0 }).cachedTokens).toBe(0);
    on.scheduler.cache.forgetPrefixes();
    expect([on.run(request).cachedTokens, on.run(request).cachedTokens]).toEqual([0, 32]);
  });

  test('pages behind an output that is not finite are not kept', () => {
    const simulation = new Simulation();
    expect(String(simulation.run(requestFor([...text(40, 1), POISON])).error)).toMatch(/not finite/);
    expect(simulation.run(requestFor(text(40, 1))).cachedTokens).toBe(0);
  });
});

describe('fairness', () => {
  test('during a long prefill a stream is in every step, beside a bounded share of prompt rows', () => {
    const simulation = new Simulation({ prefillShare: 24 });
    const stream = simulation.add(requestFor([1], { maxTokens: 60 }));
    simulation.advance();
    simulation.run(requestFor(text(900, 1), { maxTokens: 1 }));
    expect(tokensOf(stream)).toHaveLength(60);
    expect(simulation.steps).toHaveLength(60);
    expect(Math.max(...simulation.steps.map((rows) => rows.length))).toBe(25);
  });

  test('a short request does not wait for the long prompts ahead of it', () => {
    const simulation = new Simulation();
    simulation.add(requestFor(text(900, 1)));
    simulation.add(requestFor(text(800, 2)));
    expect(simulation.run(requestFor(text(20, 3))).firstTokenStep).toBe(1);
  });

  test('short requests without end take at most half of the rows from a long prompt', () => {
    const simulation = new Simulation({ sequences: 16 });
    const long = simulation.add(requestFor(text(640, 1)));
    for (let step = 0; step < 20; step++) {
      for (let short = 0; short < 4; short++) simulation.add(requestFor(text(15, 9 + step), { maxTokens: 1 }));
      simulation.advance();
    }
    expect(long.firstTokenStep).toBeLessThanOrEqual(20);
  });

  test("streams whose lists fill a step take turns, and keep no later request's out", () => {
    const simulation = new Simulation();
    const sampling = { ...GREEDY, bannedSequences: Array(32_768).fill([POISON]) };
    const outcomes = [1, 2, 3].map((seed) => simulation.add(requestFor(text(4, seed), { maxTokens: 500, sampling })));
    for (let step = 0; step < 12; step++) simulation.advance();
    expect(Math.min(...outcomes.map((outcome) => tokensOf(outcome).length))).toBeGreaterThan(1);
  });

  test('a request that waits for room is passed by small ones, but only so often', () => {
    const simulation = new Simulation({ cachePages: 10, length: 160, maxOvertakes: 3 });
    simulation.add(requestFor(text(33, 1), { maxTokens: 30 }));
    const large = simulation.add(requestFor(text(150, 2)));
    const small = Array.from({ length: 6 }, (_, index) => simulation.add(requestFor(text(5, 3 + index))));
    simulation.drain();
    const passed = small.map(({ firstTokenStep }) => (firstTokenStep as number) < (large.firstTokenStep as number));
    expect(passed).toEqual([true, true, true, false, false, false]);
  });

  test.each([
    ['priority', [3, 1, 2]],
    ['fcfs', [1, 2, 3]],
  ] as const)('under %s, requests of priority 5, -1 and 0 run in the order %j', (schedulingPolicy, order) => {
    const simulation = new Simulation({ sequences: 1, schedulingPolicy });
    const outcomes = [5, -1, 0].map((priority) => simulation.add(requestFor([1], { priority, maxTokens: 1 })));
    simulation.drain();
    expect(outcomes.map(({ firstTokenStep }) => firstTokenStep)).toEqual(order);
  });

  test.each([1, 64])('a low priority is not starved by higher ones, with room for %i sequences', (sequences) => {
    const simulation = new Simulation({ sequences, patienceSteps: 20, enablePrefixCaching: false });
    const low = simulation.add(requestFor(text(100, 1), { priority: 1e15 }));
    for (let step = 0; step < 40; step++) {
      for (let high = 0; high < 3; high++) simulation.add(requestFor(text(64, step), { maxTokens: 1 }));
      simulation.advance();
    }
    expect(low.firstTokenStep).toBeGreaterThan(20);
    expect(low.firstTokenStep).toBeLessThan(28);
  });

  test('a sequence preempted with a token in flight comes back only when that token is known', () => {
    const request = requestFor(text(16, 2));
    const simulation = new Simulation({ cachePages: 2, length: 32 });
    const other = simulation.add(requestFor(text(5, 1), { maxTokens: 1 }));
    const victim = simulation.add(request);
    expect([simulation.plan(), simulation.plan()]).toEqual([true, false]);
    simulation.scheduler.cancel(other.id);
    expect(simulation.plan()).toBe(false);
    simulation.drain();
    expect(victim.samples).toEqual(new Simulation().run(request).samples);
  });

  test('a full cache preempts the lowest priority, which then gets the same tokens', () => {
    const requests = [1, 0].map((priority) => requestFor(text(30, priority), { priority, maxTokens: 60 }));
    const simulation = new Simulation({ cachePages: 8, length: 128 });
    const [low, high] = requests.map((request) => simulation.add(request)) as [Outcome, Outcome];
    for (let step = 0; step < 60; step++) simulation.advance();
    expect(high.samples[0]?.finish).toBe('length');
    expect(low.samples[0]?.finish).toBeUndefined();
    simulation.drain();
    expect(simulation.scheduler.counters.preemptions).toBe(1);
    expect(low.samples).toEqual(new Simulation().run(requests[0] as (typeof requests)[0]).samples);
  });
});

test('a step that is planned ahead waits for masks only once a constraint is about to bind', () => {
  const needsNoMask = (freeTokens: number): boolean => {
    const simulation = new Simulation({});
    simulation.add(requestFor([1, 2], { maxTokens: 9 }), [constraintWith({ freeTokens })]);
    expect([simulation.plan(), simulation.plan()]).toEqual([true, true]);
    return !simulation.scheduler.awaitsMasks;
  };
  expect([2, 1].map(needsNoMask)).toEqual([true, false]);
});
