import { describe, expect, test } from 'vitest';
import { BlockState } from '../../src/engine/scheduler/offload/tier.js';
import { EMPTY_PREFIX, NO_PAGE } from '../../src/engine/scheduler/prefix-index.js';
import { seedOfSample } from '../../src/engine/scheduler/sampling.js';
import type { Constraint, GenerationRequest } from '../../src/engine/types.js';
import { Follower } from '../support/engine/follower.js';
import { GREEDY, requestFor, speculationFor } from '../support/engine/requests.js';
import { Random } from '../support/random.js';
import { contextHash, drawFrom, logprobOf, mix, POISON, VOCABULARY } from './fake-model.js';
import { SNAPSHOT_PIECES } from './fake-state.js';
import { type Outcome, Simulation, type SimulationSettings } from './simulation.js';

const SCENARIOS = process.env.OCTAVO_TEST_FULL ? 2000 : 200;

/** Allows about two thirds of the tokens, chosen by all that it has accepted. Under a `period`, only once in so many. */
class FakeConstraint implements Constraint {
  state = 0;
  disposals = 0;
  private count = 0;
  private busy = 0;
  /** The state after each draft. */
  private ahead: number[] = [];

  /** With `deferred`, a token is taken in only when the test runs what is put there. */
  constructor(
    private readonly period: number,
    private readonly deferred?: (() => void)[],
    private readonly looksAhead: boolean = false,
  ) {}

  get freeTokens(): number {
    return this.period - 1 - (this.count % this.period);
  }

  allows(token: number, state: number = this.state): boolean {
    return this.freeTokens > 0 || state % 4 === 1 || mix(state, token) % 3 !== 0;
  }

  fillMask(mask: Int32Array, drafts: number = 0): boolean {
    if (this.busy || this.disposals > 0) throw new Error('a mask was asked for out of turn');
    const state = drafts > 0 ? (this.ahead[drafts - 1] as number) : this.state;
    if (this.freeTokens > 0 || state % 4 === 1) return false;
    for (let token = 0; token < VOCABULARY; token++)
      if (this.allows(token, state)) mask[token >> 5] = (mask[token >> 5] as number) | (1 << token);
    return true;
  }

  accept(token: number): void | Promise<void> {
    this.state = mix(this.state, token);
    this.count++;
    if (this.deferred && this.period === 1) return this.later(undefined);
  }

  lookAhead(drafts: readonly number[]): Promise<number> | undefined {
    if (!this.deferred || !this.looksAhead || this.period > 1) return undefined;
    this.ahead = [];
    for (const token of drafts) {
      const state = this.ahead.at(-1) ?? this.state;
      if (!this.allows(token, state)) break;
      this.ahead.push(mix(state, token));
    }
    return this.later(this.ahead.length);
  }

  private later<T>(value: T): Promise<T> {
    this.busy++;
    return new Promise((resolve) =>
      this.deferred?.push(() => {
        this.busy--;
        resolve(value);
      }),
    );
  }

  dispose(): void {
    this.disposals++;
  }
}

/** What a sample gets alone, worked out from the request with no scheduler and no pages. */
function expectedSample(request: GenerationRequest, sample: number): Outcome['samples'][number] | { tokens: number[] } {
  const { sampling, stopTokens } = request;
  const { seedLow, seedHigh } = seedOfSample(sampling.seed ?? 0n, sample);
  const constraint = request.constraint ? new FakeConstraint(request.constraint as number) : undefined;
  const tokens: number[] = [];
  const logprobs: number[] = [];
  while (tokens.length < request.maxTokens) {
    const context = contextHash([...request.prompt, ...tokens]);
    const completesBan = (token: number, phrase: readonly number[]): boolean =>
      [...tokens, token].slice(-phrase.length).join() === phrase.join();
    const token = drawFrom(
      context,
      sampling.temperature === 0 ? 0 : seedLow ^ seedHigh,
      (candidate) =>
        (sampling.allowedTokens?.includes(candidate) ?? true) &&
        (constraint?.allows(candidate) ?? true) &&
        !(tokens.length < request.minTokens && stopTokens.includes(candidate)) &&
        !sampling.bannedSequences?.some((phrase) => completesBan(candidate, phrase)),
    );
    if (token === undefined) return { tokens };
    tokens.push(token);
    logprobs.push(logprobOf(context, token));
    if (stopTokens.includes(token)) return { tokens, logprobs, finish: 'stop' };
    void constraint?.accept(token);
  }
  return { tokens, logprobs, finish: 'length' };
}

interface Case {
  readonly request: GenerationRequest;
  readonly outcome: Outcome;
  readonly constraints: readonly FakeConstraint[];
  /** Samples that the test ended. */
  readonly ended: Set<number>;
}

function randomRequest(random: Random, length: number, earlier: readonly Case[]): GenerationRequest {
  const oneIn = (odds: number): boolean => random.below(odds) === 0;
  const tokens = (count: number, bound = POISON): number[] => Array.from({ length: count }, () => random.below(bound));
  // Most prompts continue or cut an earlier conversation, and the rest draw on two tokens, so that pages often recur.
  const before = oneIn(3) ? undefined : earlier[random.below(earlier.length)];
  const history = before ? [...before.request.prompt, ...(before.outcome.samples[0]?.tokens ?? [])] : [];
  const kept = history.slice(0, oneIn(2) ? length : random.below(length)).filter((token) => token !== POISON);
  const prompt = [...kept, ...tokens(oneIn(3) && kept.length > 0 ? 0 : 1 + random.below(length / 2), 2)];
  prompt.length = Math.min(prompt.length, 1 + random.below(2 * length), length - 1);
  if (oneIn(25)) prompt[random.below(prompt.length)] = POISON;
  const maxTokens = oneIn(12) ? 0 : 1 + random.below(length - prompt.length);
  const allowedTokens = oneIn(5) ? tokens(2 + random.below(8), 10) : undefined;
  return requestFor(prompt, {
    n: oneIn(3) ? 1 + random.below(4) : 1,
    maxTokens,
    minTokens: oneIn(3) ? random.below(maxTokens + 1) : 0,
    stopTokens: oneIn(2) ? tokens(2) : [],
    logprobs: oneIn(4) ? random.below(VOCABULARY + 1) : undefined,
    promptLogprobs: oneIn(5) ? random.below(VOCABULARY + 1) : undefined,
    priority: oneIn(3) ? random.below(5) - 2 : undefined,
    cacheSalt: oneIn(6) ? `salt ${random.below(2)}` : undefined,
    constraint: oneIn(8) ? 1 : oneIn(6) ? 2 + random.below(14) : undefined,
    sampling: {
      ...GREEDY,
      temperature: random.below(2),
      seed: BigInt(random.below(3)),
      allowedTokens,
      logitBias: oneIn(4) ? new Map(tokens(40).map((token) => [token, 0.5])) : undefined,
      bannedSequences: oneIn(6) ? [tokens(1, 10), tokens(2, 10), tokens(2, 10), tokens(3, 10)] : undefined,
    },
  });
}

function check({ request, outcome, constraints, ended }: Case): void {
  for (const constraint of constraints) expect(constraint.disposals).toBe(1);
  const expected = outcome.samples.map((_, sample) => expectedSample(request, sample));
  // Restarts that come thick and fast can strike one request three times, the last when it runs alone.
  const isBlamed = /keeps making the workers fail/.test(String(outcome.error));
  const poisonAt = request.prompt.indexOf(POISON);
  const reachesPoison =
    poisonAt >= 0 &&
    (request.maxTokens > 0 || (request.promptLogprobs !== undefined && poisonAt < request.prompt.length - 1));
  if (reachesPoison) {
    expect(outcome.samples.flatMap(({ tokens }) => tokens)).toEqual([]);
    if (ended.size < request.n && !isBlamed) expect(String(outcome.error)).toMatch(/not finite/);
    return;
  }
  if (outcome.error && !isBlamed) {
    expect(String(outcome.error)).toMatch(/leave no token/);
    expect(expected.some((sample) => !('finish' in sample))).toBe(true);
  }
  for (const [index, sample] of outcome.samples.entries()) {
    if (outcome.error || ended.has(index))
      expect(sample.tokens).toEqual(expected[index]?.tokens.slice(0, sample.tokens.length));
    else expect(sample).toEqual(expected[index]);
  }
  if (outcome.cachedTokens === undefined) return;
  const scored = request.promptLogprobs === undefined ? [] : request.prompt.slice(1);
  expect(outcome.promptLogprobs).toEqual(
    scored.map((token, at) => logprobOf(contextHash(request.prompt, at + 1), token)),
  );
  expect(outcome.cachedTokens).toBeLessThan(scored.length > 0 ? 1 : request.prompt.length);
}

/** A router that has followed the events knows what the device holds, and believes nothing false of the tiers. */
function checkEvents({ scheduler: { cache }, settings: { limits } }: Simulation, cases: readonly Case[]): void {
  const [follower, { pageSize, dcp }] = [new Follower(), limits];
  for (const event of cache.kvEvents?.take() ?? []) follower.apply(event);
  for (const { prompt } of cases.map(({ request }) => request)) {
    const key = { parent: EMPTY_PREFIX, salt: undefined, tokens: Int32Array.from(prompt), start: 0 };
    for (; key.start + pageSize <= prompt.length && cache.index.find(key) !== NO_PAGE; key.start += pageSize)
      key.parent = cache.index.idOf(cache.index.find(key));
    const expected = follower.tokensIn('GPU', prompt, pageSize / dcp);
    expect(expected - (expected % pageSize)).toBe(key.start);
  }
  for (const [medium, tier] of [['CPU', cache.offloader?.host] as const, ['STORAGE', cache.offloader?.disk] as const]) {
    const full = tier?.keys
      .filter((key) => key && tier.stateOf(key) === BlockState.full)
      .map((key) => key.slice(0, 32));
    expect(follower.blocksIn(medium).filter((block) => !full?.includes(block))).toEqual([]);
  }
}

async function runScenario(
  seed: number,
  method?: 'mtp' | 'ngram',
  tiered: boolean = false,
  recurrent: boolean = false,
): Promise<Simulation> {
  const random = new Random(seed);
  const dcp = tiered ? 1 + (seed % 3) : 1;
  const blockSize = 2 << random.below(tiered ? 2 : 3);
  const pageSize = dcp * blockSize;
  const length = 16 + 8 * random.below(6);
  const sequences = 1 + random.below(8);
  const rows = sequences + random.below(40);
  const minPages = Math.ceil(length / pageSize);
  const sparePages = random.below((random.below(2) ? length : 6 * length) / pageSize);
  const blocks = (): number => 1 + random.below(((recurrent ? 12 : 4) * length) / blockSize);
  const disk = tiered && seed % 4 > 0 ? { slots: 3 * blocks(), files: [] } : undefined;
  const snapshotPieces = recurrent ? SNAPSHOT_PIECES : 0;
  const settings: SimulationSettings = {
    dcp,
    publishesEvents: true,
    offload: tiered
      ? { blockSize, hostBlocks: blocks(), snapshotPieces, identity: '', maxDiskJobs: 4, disk }
      : undefined,
    pageSize,
    length,
    sequences,
    rows,
    outputs: Math.min(rows, sequences + random.below(8)),
    cachePages: minPages + sparePages,
    enablePrefixCaching: random.below(5) > 0,
    schedulingPolicy: random.below(3) ? 'priority' : 'fcfs',
    prefillShare: 1 + random.below(rows),
    patienceSteps: 1 + random.below(60),
    maxOvertakes: random.below(4),
    speculation:
      method &&
      speculationFor({
        method,
        maxDrafts: 1 + random.below(5),
        adaptive: seed % 3 === 0,
        minNgram: 1 + (seed % 4 === 1 ? seed % 3 : 0),
        maxSequences: 2 + (seed % 8),
        device: seed % 5 === 0 ? 'cpu' : 'cuda',
      }),
  };
  const state = { snapshots: seed % 11 === 0 ? 0 : 1 + (seed % 13), drafts: settings.speculation?.maxDrafts ?? 0 };
  const simulation = new Simulation({ ...settings, recurrent: recurrent ? state : undefined });
  const { scheduler } = simulation;
  const cases: Case[] = [];
  const deferred: (() => void)[] = [];
  const releaseConstraints = async (): Promise<void> => {
    for (const release of deferred.splice(0)) release();
    for (let tick = 0; tick < 2; tick++) await Promise.resolve();
  };

  for (let turn = 0; turn < 300; turn++) {
    for (let moves = tiered ? random.below(4) : 0; moves > 0; moves--) {
      const works = seed % 5 < 2 || random.below(10) > 0;
      if (random.below(2)) simulation.tiers?.copy(works);
      else simulation.tiers?.runJob(random.below(4), works);
    }
    const dice = random.below(100);
    const some = cases[cases.length - 1 - random.below(6)];
    if (dice < 7) {
      const request = randomRequest(random, length, cases);
      const count = request.constraint ? request.n : 0;
      const constraints = Array.from(
        { length: count },
        () => new FakeConstraint(request.constraint as number, random.below(2) ? deferred : undefined, seed % 2 === 0),
      );
      cases.push({ request, constraints, outcome: simulation.add(request, constraints), ended: new Set() });
    } else if (dice < 46) simulation.plan();
    else if (dice < 85) simulation.complete();
    else if (dice < 93) await releaseConstraints();
    else if (dice < 94 && random.below(3) === 0) scheduler.cache.forgetPrefixes();
    else if (dice < 94 && seed % 2 === 1) simulation.restart(minPages + random.below(sparePages + 1));
    else if (!some) continue;
    else if (dice < 95) {
      scheduler.cancel(some.outcome.id);
      for (let sample = 0; sample < some.request.n; sample++) some.ended.add(sample);
    } else if (dice < 96) {
      const sample = random.below(some.request.n);
      scheduler.stop(some.outcome.id, sample);
      some.ended.add(sample);
    } else if (dice < 98) scheduler.pause(some.outcome.id);
    else scheduler.resume(some.outcome.id);
  }

  for (const { outcome } of cases) scheduler.resume(outcome.id);
  do {
    await releaseConstraints();
    simulation.drain();
  } while (deferred.length > 0);

  expect(scheduler.openRequests).toBe(0);
  expect(scheduler.queues.activeRequests).toBe(0);
  expect(scheduler.cache.available).toBe(scheduler.cache.pool.size);
  const { offloader, snapshots } = scheduler.cache;
  expect(snapshots?.pool.idleCount).toBe(snapshots?.pool.size);
  for (const tier of [offloader?.host, offloader?.disk]) expect(tier?.pool.idleCount).toBe(tier?.size);
  cases.forEach(check);
  checkEvents(simulation, cases);
  return simulation;
}

describe('over random arrivals, cancellations, pauses, preemptions and restarts', () => {
  const claim = 'no page leaks or is written while shared, every request ends, and each gets what it would alone';
  test.each([undefined, 'mtp', 'ngram'] as const)(`${claim}, with drafts from %s`, async (method) => {
    let accepted = 0;
    let rejected = 0;
    let preemptions = 0;
    let prefixHits = 0;
    for (let seed = 0; seed < SCENARIOS; seed++) {
      const { scheduler, drafts } = await runScenario(seed, method).catch((error: Error) => {
        error.message = `scenario ${seed}: ${error.message}`;
        throw error;
      });
      accepted += drafts.accepted;
      rejected += drafts.checked - drafts.accepted;
      preemptions += scheduler.counters.preemptions;
      prefixHits += scheduler.counters.prefixHits;
    }
    // The scenarios must reach what they are here for.
    if (method) expect(Math.min(accepted, rejected)).toBeGreaterThan(SCENARIOS);
    expect(preemptions).toBeGreaterThan(SCENARIOS);
    expect(prefixHits).toBeGreaterThan(10 * SCENARIOS);
  });

  test(`${claim}, with a sharded cache, and tiers whose copies are slow and fail`, async () => {
    const totals = { hostTokens: 0, diskTokens: 0, offloadFailures: 0, preemptions: 0, gathers: 0 };
    for (let seed = 0; seed < SCENARIOS; seed++) {
      const method = ([undefined, 'mtp', 'ngram', undefined, 'mtp', undefined, 'mtp'] as const)[seed % 7];
      const { scheduler, plans } = await runScenario(seed, method, true).catch((error: Error) => {
        error.message = `scenario ${seed}: ${error.message}`;
        throw error;
      });
      const counts = { ...scheduler.counters, gathers: plans.filter(({ gathered }) => gathered).length };
      for (const name of Object.keys(totals) as (keyof typeof totals)[]) totals[name] += counts[name];
    }
    for (const [name, total] of Object.entries(totals)) expect(total, name).toBeGreaterThan(SCENARIOS / 2);
  });

  test(`${claim}, with recurrent state`, async () => {
    const totals = { prefixHits: 0, hostTokens: 0, diskTokens: 0, preemptions: 0, accepted: 0 };
    for (let seed = 0; seed < SCENARIOS; seed++) {
      const method = ([undefined, 'mtp', 'ngram', 'mtp', 'mtp', undefined, 'mtp'] as const)[seed % 7];
      const { scheduler, drafts } = await runScenario(seed, method, seed % 17 < 10, true).catch((error: Error) => {
        error.message = `scenario ${seed}: ${error.message}`;
        throw error;
      });
      const counts = { ...scheduler.counters, ...drafts };
      for (const name of Object.keys(totals) as (keyof typeof totals)[]) totals[name] += counts[name];
    }
    for (const [name, total] of Object.entries(totals)) expect(total, name).toBeGreaterThan(SCENARIOS / 2);
  });
});
