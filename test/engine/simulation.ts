// The scheduler against the fake model, with the cache's invariants checked at every step.
import { StepHeader, StepRow } from '../../src/channel/layout.js';
import { ResultReader } from '../../src/channel/result-reader.js';
import { encodeMasks, encodePlan, type StepPlan } from '../../src/channel/step-plan.js';
import { StepWriter } from '../../src/channel/step-writer.js';
import { type StepShape, stepLimits } from '../../src/engine/planning/step-limits.js';
import { Scheduler } from '../../src/engine/scheduler/scheduler.js';
import type { Sequence } from '../../src/engine/scheduler/sequence.js';
import type { Finish, SchedulerSettings, SchedulerSink } from '../../src/engine/scheduler/types.js';
import type { Constraint, GenerationRequest } from '../../src/engine/types.js';
import { FakeModel, type FakeRow, mix, rowsOf, VOCABULARY } from './fake-model.js';
import { FakeState } from './fake-state.js';
import { FakeTiers } from './fake-tiers.js';

export interface Outcome {
  readonly id: number;
  readonly samples: { readonly tokens: number[]; readonly logprobs: number[]; finish: Finish }[];
  readonly promptLogprobs: number[];
  cachedTokens?: number;
  /** How many steps had been completed at its first token. */
  firstTokenStep?: number;
  error?: unknown;
}

export type SimulationSettings = Partial<StepShape & Omit<SchedulerSettings, 'limits' | 'vocabularySize'>> & {
  readonly outputs?: number;
};

export class Simulation {
  readonly scheduler: Scheduler;
  readonly settings: SchedulerSettings;
  readonly tiers: FakeTiers | undefined;
  /** The rows of every step planned so far. */
  readonly steps: FakeRow[][] = [];
  readonly plans: StepPlan[] = [];
  readonly drafts = { checked: 0, accepted: 0 };
  private readonly outcomes: Outcome[] = [];
  private readonly inFlight: Int32Array[] = [];
  private readonly writer: StepWriter;
  private model: FakeModel;
  private completed = 0;

  constructor({
    rows = 64,
    sequences = 4,
    pageSize = 16,
    length = 1024,
    dcp,
    recurrent,
    outputs,
    ...rest
  }: SimulationSettings = {}) {
    const limits = stepLimits({ rows, sequences, pageSize, length, dcp, recurrent }, VOCABULARY);
    this.settings = {
      limits: { ...limits, outputs: outputs ?? limits.outputs },
      vocabularySize: VOCABULARY,
      cachePages: 256,
      enablePrefixCaching: true,
      schedulingPolicy: 'priority',
      prefillShare: rows,
      patienceSteps: 1000,
      maxOvertakes: 4,
      seed: 1n,
      ...rest,
    };
    this.writer = new StepWriter(this.settings.limits);
    this.model = this.freshModel(this.settings.cachePages);
    this.scheduler = new Scheduler(this.settings, this.sink(), () => {});
    const { offloader } = this.scheduler.cache;
    this.tiers = offloader && new FakeTiers(offloader, pageSize / limits.dcp, () => this.model);
  }

  get totalRows(): number {
    return this.steps.reduce((sum, rows) => sum + rows.length, 0);
  }

  add(request: GenerationRequest, constraints?: readonly Constraint[]): Outcome {
    const samples = Array.from({ length: request.n }, () => ({ tokens: [], logprobs: [], finish: undefined }));
    const outcome: Outcome = { id: this.outcomes.length, samples, promptLogprobs: [] };
    this.outcomes.push(outcome);
    this.scheduler.add(outcome.id, { ...request, prompt: Int32Array.from(request.prompt) }, constraints);
    return outcome;
  }

  plan(): boolean {
    const running = this.scheduler.queues.running.items;
    const heldBefore = new Map(running.map((sequence) => [sequence, [...sequence.pages]]));
    this.sendMasks(false);
    const plan = this.scheduler.schedule();
    if (!plan) return false;
    this.plans.push(plan);
    if ((plan.gathered?.pages.size ?? 0) > this.settings.limits.gatheredPages)
      throw new Error('the workspace overflows');
    const step = new Int32Array(this.settings.limits.stepWords);
    this.inFlight.push(step.subarray(0, encodePlan(plan, this.writer, step)));
    const rows = rowsOf(step);
    this.steps.push(rows);
    this.checkNoSharedWrites(rows, heldBefore);
    this.checkNextTokens(step, rows);
    this.checkHolders();
    this.sendMasks(false);
    return true;
  }

  /** The step does not wait for a constraint that is busy. */
  complete(): boolean {
    this.sendMasks(this.inFlight.length === 1);
    const step = this.inFlight.shift();
    if (!step) return false;
    this.completed++;
    this.scheduler.complete(new ResultReader(step, this.model.run(step)));
    this.checkHolders();
    return true;
  }

  /** The workers fail, and come back with an empty cache of this many pages. */
  restart(cachePages: number = this.settings.cachePages): void {
    this.inFlight.length = 0;
    this.tiers?.crash();
    this.scheduler.dropSteps('a crash');
    this.scheduler.cache.resize(cachePages);
    this.model = this.freshModel(cachePages);
    this.checkHolders();
  }

  /** Plans as far ahead as it may, completes one step, and then every copy. */
  advance(): boolean {
    while (this.plan());
    let changed = this.complete();
    const wasBusy = this.scheduler.cache.offloader?.isBusy === true;
    while (this.tiers?.copy() || this.tiers?.runJob());
    changed ||= wasBusy;
    return changed;
  }

  drain(): void {
    for (let steps = 0; this.advance(); steps++) if (steps > 100_000) throw new Error('the requests never end');
  }

  run(request: GenerationRequest): Outcome {
    const outcome = this.add(request);
    this.drain();
    return outcome;
  }

  private sendMasks(isOverdue: boolean): void {
    const { scheduler } = this;
    if (scheduler.awaitsMasks && (isOverdue || scheduler.masksAreReady))
      encodeMasks(scheduler.takeMasks(), this.inFlight.at(-1) as Int32Array);
  }

  private freshModel(cachePages: number): FakeModel {
    const { limits, speculation } = this.settings;
    const lookup = speculation?.method === 'ngram' ? speculation : undefined;
    return new FakeModel(
      cachePages,
      limits.pageSize,
      limits.sequences,
      lookup,
      limits.recurrent && new FakeState(limits.recurrent, mix),
    );
  }

  /** A page may be matched as a prefix in the step that fills it, and no row may touch it after that. */
  private checkNoSharedWrites(rows: readonly FakeRow[], heldBefore: ReadonlyMap<Sequence, number[]>): void {
    const running = this.scheduler.queues.running.items;
    for (const { sequence: tableRow, position } of rows) {
      const writer = running.find((sequence) => sequence.tableRow === tableRow);
      const index = Math.floor(position / this.settings.limits.pageSize);
      const page = writer?.pages[index];
      if (page === undefined) continue;
      for (const other of running)
        if (other !== writer && other.pages[index] === page && heldBefore.get(other)?.[index] === page)
          throw new Error(`page ${page} is written while it is shared`);
    }
  }

  /** The draft block's keys are made from them. */
  private checkNextTokens(step: Int32Array, rows: readonly FakeRow[]): void {
    for (const [row, { sequence: tableRow, position }] of rows.entries()) {
      const sequence = this.scheduler.queues.running.items.find((each) => each.tableRow === tableRow);
      const next = step[(step[StepHeader.rowsAt] as number) + row * StepRow.size + StepRow.next];
      if (sequence && position + 1 < sequence.tokenCount && next !== sequence.tokens[position + 1])
        throw new Error('a row names the wrong next token');
    }
  }

  private checkHolders(): void {
    const { cache, queues } = this.scheduler;
    const holders = new Int32Array(cache.pool.size).map((_, page) => Number(cache.offloader?.isRestoring(page) ?? 0));
    let reserved = 0;
    for (const sequence of queues.running.items) {
      reserved += sequence.reservedPages;
      for (const page of sequence.pages) holders[page] = (holders[page] as number) + 1;
    }
    if (holders.some((count, page) => count !== cache.pool.holdersOf(page))) throw new Error('a page has leaked');
    const idle = holders.filter((count) => count === 0).length;
    if (idle !== cache.pool.idleCount || idle - reserved !== cache.available || cache.available < 0)
      throw new Error('the count of available pages is wrong');
  }

  private sink(): SchedulerSink {
    const outcomeOf = (id: number): Outcome => {
      const outcome = this.outcomes[id] as Outcome;
      if (outcome.error) throw new Error('a request was heard of after it failed');
      return outcome;
    };
    const sampleOf = (id: number, index: number): Outcome['samples'][number] => {
      const sample = outcomeOf(id).samples[index];
      if (!sample || sample.finish || outcomeOf(id).cachedTokens === undefined) throw new Error('a token out of turn');
      return sample;
    };
    return {
      started: () => {},
      promptLogprob: (id, results, output) => {
        if (outcomeOf(id).cachedTokens !== undefined) throw new Error('a score came after the prompt was read');
        outcomeOf(id).promptLogprobs.push(results.logprob(output));
      },
      promptRead: (id, cachedTokens) => {
        if (outcomeOf(id).cachedTokens !== undefined) throw new Error('a prompt was read twice');
        outcomeOf(id).cachedTokens = cachedTokens;
      },
      token: (id, index, finish, results, output) => {
        const sample = sampleOf(id, index);
        sample.tokens.push(results.token(output));
        sample.logprobs.push(results.logprob(output));
        sample.finish = finish;
        outcomeOf(id).firstTokenStep ??= this.completed;
      },
      empty: (id, index) => {
        sampleOf(id, index).finish = 'length';
      },
      preempted: () => {},
      drafts: (_, checked, accepted) => {
        this.drafts.checked += checked;
        this.drafts.accepted += accepted;
      },
      failed: (id, error) => {
        outcomeOf(id).error = error;
      },
    };
  }
}
