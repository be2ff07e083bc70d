import { CARRIED, LAST_SAMPLED, maskWords, StepPage, StepRow } from '../../channel/layout.js';
import type { SequencePlan, StepPlan } from '../../channel/step-plan.js';
import { resultWordsFor, stepWordsFor } from '../../channel/step-writer.js';
import type { Counters } from '../counters.js';
import { GatherList } from './gather-list.js';
import type { PagedCache } from './paged-cache.js';
import type { RequestQueues } from './request-queues.js';
import type { Request, Sequence } from './sequence.js';
import { draftsToVerify, NO_DRAFT_WORK, type SampleCost, type Speculator } from './speculator.js';
import { StepBudget } from './step-budget.js';
import type { SchedulerSettings, SchedulerSink } from './types.js';

/** A plan, with the sequence of each of its parts. */
export interface PlannedStep {
  readonly plan: StepPlan;
  readonly sequences: readonly Sequence[];
}

const [LAST_SAMPLED_ROW, CARRIED_ROW] = [[LAST_SAMPLED], [CARRIED]];

function rowsLeft(sequence: Sequence): number {
  return sequence.wanted - sequence.computedTokens;
}

function canRun(sequence: Sequence): boolean {
  return rowsLeft(sequence) > 0 && sequence.awaitedPages === 0 && !sequence.constraint?.isLate;
}

function shortestFirst(a: Sequence, b: Sequence): number {
  if (a.priority !== b.priority) return a.priority < b.priority ? -1 : 1;
  return rowsLeft(a) - rowsLeft(b) || a.arrival - b.arrival;
}

/** Decides the rows of a step: one for each decode, then prefill chunks. */
export class StepPlanner {
  private readonly prompts: Sequence[] = [];
  /** Sequences whose sampling lists found no room in a step, with what they need. Room is reserved for the first. */
  private readonly deferred = new Map<Sequence, SampleCost>();
  /** Of the step that is being planned. */
  private parts: SequencePlan[] = [];
  private sequences: Sequence[] = [];
  private budget: StepBudget;
  private gathers: GatherList;

  constructor(
    private readonly settings: SchedulerSettings,
    private readonly queues: RequestQueues,
    private readonly cache: PagedCache,
    private readonly counters: Counters,
    private readonly speculator: Speculator | undefined,
    private readonly sink: SchedulerSink,
    /** Called once all of a prompt is planned, so that the other samples can share its pages. */
    private readonly promptPlanned: (request: Request) => void,
  ) {
    this.budget = new StepBudget(settings.limits);
    this.gathers = new GatherList(settings.limits);
  }

  /** Undefined means that there is nothing to run. */
  plan(): PlannedStep | undefined {
    const { speculator } = this;
    // Scheduling ahead would leave such a sequence out of every other step, which costs far more than a wait.
    if (speculator && this.queues.running.items.some((sequence) => speculator.awaitsLookup(sequence))) return undefined;
    for (const sequence of this.deferred.keys()) if (sequence.state !== 'running') this.deferred.delete(sequence);
    speculator?.beginStep(this.queues.running.size);
    this.planDecodes();
    this.queues.admit();
    this.planPrefills();
    const { parts, sequences, budget } = this;
    const gathered = this.gathers.planned;
    if (parts.length === 0) return undefined;
    this.parts = [];
    this.sequences = [];
    this.budget = new StepBudget(this.settings.limits);
    if (gathered) this.gathers = new GatherList(this.settings.limits);
    return { plan: { sequences: parts, rows: budget.rows, outputs: budget.outputs, gathered }, sequences };
  }

  private isDecoding(sequence: Sequence): boolean {
    return sequence.active && sequence.generated + sequence.outputPlaceholders > 0 && rowsLeft(sequence) <= 1;
  }

  private planDecodes(): void {
    const running = this.queues.running.items;
    for (let at = 0; at < running.length; at++) {
      const sequence = running[at] as Sequence;
      if (canRun(sequence) && this.isDecoding(sequence) && this.allocateOrPreempt(sequence)) this.addRows(sequence, 1);
    }
  }

  /** Preempts from the back, where no sequence has rows in this step yet. False if that reached the sequence itself. */
  private allocateOrPreempt(sequence: Sequence): boolean {
    while (!this.cache.extend(sequence, sequence.wanted)) {
      const victim = this.queues.running.items.at(-1) as Sequence;
      // One with no rows left needs nothing more than the results in flight.
      if (rowsLeft(victim) === 0) this.queues.withdraw(victim, 'held');
      else {
        if (victim.active) {
          this.counters.preemptions++;
          this.sink.preempted(victim.request.id);
        }
        this.queues.preempt(victim);
      }
      if (victim === sequence) return false;
    }
    return true;
  }

  /** The first prompt by priority gets at least half of the rows, so it cannot starve; shorter ones may take the rest. */
  private planPrefills(): void {
    const { prompts, settings } = this;
    for (const sequence of this.queues.running.items)
      if (canRun(sequence) && !this.isDecoding(sequence)) prompts.push(sequence);
    const first = prompts.shift();
    if (!first) return;
    const decodeRows = this.budget.rows;
    const end = Math.min(
      settings.limits.rows,
      decodeRows > 0 ? decodeRows + settings.prefillShare : settings.limits.rows,
    );

    this.skipCached(first);
    let shorter = 0;
    for (const sequence of prompts) if (rowsLeft(sequence) < rowsLeft(first)) shorter += rowsLeft(sequence);
    const budget = end - decodeRows;
    // If the first finds no room in the step, nothing may pass it: then the decodes that take the room finish in time.
    if (this.addChunk(first, Math.max(Math.ceil(budget / 2), budget - shorter)) > 0) {
      for (const sequence of prompts.sort(shortestFirst)) {
        if (this.budget.rows === end) break;
        this.skipCached(sequence);
        this.addChunk(sequence, end - this.budget.rows);
      }
    }
    prompts.length = 0;
  }

  /** Skips what the cache holds, which includes what others have computed since the sequence was admitted. */
  private skipCached(sequence: Sequence): void {
    if (this.cache.matchPrefix(sequence)) this.queues.reconsider();
    this.recordProgress(sequence, true);
  }

  private addChunk(sequence: Sequence, rows: number): number {
    const [wanted, firstRow] = [Math.min(rows, rowsLeft(sequence)), this.budget.rows];
    const added = this.gathers.hasRoom(sequence, sequence.computedTokens + wanted) ? this.addRows(sequence, wanted) : 0;
    if (added === 0) return 0;
    this.gathers.add(sequence, firstRow, added, sequence.computedTokens);
    const { request } = sequence;
    if (!sequence.active) this.queues.activate(sequence);
    if (!request.started) this.sink.started(request.id);
    request.started = true;
    if (this.isDecoding(sequence)) this.queues.stopAgeing(sequence);
    this.recordProgress(sequence, false);
    this.queues.reconsider();
    return added;
  }

  private recordProgress({ request, computedTokens }: Sequence, fromCache: boolean): void {
    const { length } = request.spec.prompt;
    const gain = Math.min(computedTokens, length) - request.reached;
    if (gain <= 0) return;
    request.reached += gain;
    if (fromCache) request.cachedTokens += gain;
    this.counters.promptTokens += gain;
    if (request.reached === length) this.promptPlanned(request);
  }

  /** Adds as many of `rows` rows as the step has room for, with their pages and outputs. Returns how many. */
  private addRows(sequence: Sequence, rows: number): number {
    const { budget, cache } = this;
    const { request, computedTokens: start, oldestPlan: ahead, mappedPages } = sequence;

    const unmapped = Math.max(0, cache.pagesFor(start + rows) - mappedPages);
    const freeStepWords = budget.freeStepWords - unmapped * StepPage.size - rows * StepRow.size;
    const freeOutputs = this.settings.limits.outputs - budget.outputs;
    if (freeStepWords < 0) return 0;

    let end = start + rows;
    const { promptSettings } = request.sampling;
    let logprobs = Math.max(0, Math.min(end, request.promptLogprobsWanted) - request.promptLogprobsPlanned);
    let stepWords = 0;
    let resultWords = 0;
    if (logprobs > 0) {
      const [stepEach, resultEach] = [stepWordsFor(promptSettings), resultWordsFor(promptSettings)];
      const room = Math.floor(Math.min(freeOutputs, freeStepWords / stepEach, budget.freeResultWords / resultEach));
      if (room < logprobs) {
        logprobs = room;
        end = request.promptLogprobsPlanned + room;
      }
      stepWords = logprobs * stepEach;
      resultWords = logprobs * resultEach;
    }

    const sampling = request.sampling.settingsAfter(sequence.generated + sequence.outputPlaceholders);
    // The most tokens that the step in flight and this one can sample.
    const isMasked = sequence.constraint?.binds((ahead ? 1 + ahead.drafts.length : 0) + 1 + draftsToVerify(sequence));
    const maskSize = isMasked ? maskWords(this.settings.vocabularySize) : 0;
    const cost = { stepWords: stepWordsFor(sampling, maskSize), resultWords: resultWordsFor(sampling) };
    let samples = end === sequence.wanted && sequence.wantsToken;
    if (samples) {
      samples =
        freeOutputs > logprobs &&
        this.claimRoom(sequence, cost, freeStepWords - stepWords, budget.freeResultWords - resultWords);
      if (samples) budget.spend(0, 1, cost.stepWords, cost.resultWords);
      else end--;
    }
    if (end <= start) return 0;

    if (!cache.extend(sequence, end)) throw new Error('a running sequence has no room for its rows');
    stepWords += (sequence.pages.length - mappedPages) * StepPage.size + (end - start) * StepRow.size;
    budget.spend(end - start, logprobs, stepWords, resultWords);
    const work = samples ? this.speculator?.plan(sequence, end, this.isDecoding(sequence), cost, budget) : undefined;
    const { drafts, newDrafts } = work ?? NO_DRAFT_WORK;
    // After a step with drafts, only the device knows yet where the sequence stands.
    const placeholder = ahead && (ahead.drafts.length + ahead.newDrafts > 0 ? CARRIED_ROW : LAST_SAMPLED_ROW);
    const position = start + (ahead?.drafts.length ?? 0);
    // Under a mask this sample may be discarded, and the step in flight may accept fewer drafts than the device has.
    const uncertain = (samples && maskSize > 0 ? 1 : 0) + (ahead?.maskWords ? ahead.drafts.length : 0);
    const part: SequencePlan = {
      request: request.id,
      sample: sequence.sample,
      tableRow: sequence.tableRow,
      firstPage: mappedPages,
      pages: cache.map(sequence),
      position,
      tokens: placeholder ?? sequence.tokens.subarray(start, end),
      nextToken: end < sequence.tokenCount ? (sequence.tokens[end] as number) : 0,
      promptLogprobs:
        logprobs > 0
          ? { position: request.promptLogprobsPlanned, count: logprobs, topCount: promptSettings.topCount }
          : undefined,
      sampling: samples ? sampling : undefined,
      seed: sequence.seed,
      maskWords: samples ? maskSize : 0,
      drafts,
      newDrafts,
      state: cache.snapshots?.plan(sequence, start, position, end - start - uncertain),
    };
    request.promptLogprobsPlanned += logprobs;
    sequence.schedule(part);
    // A masked sample may be discarded. Its row then runs again, which it must not do in a shared page.
    cache.cacheFullPages(sequence, part.maskWords > 0 ? end - 1 : end);
    this.parts.push(part);
    this.sequences.push(sequence);
    return end - start;
  }

  /** Sequences with long lists take turns, or those early in the order would keep the others out until they end. */
  private claimRoom(sequence: Sequence, cost: SampleCost, freeStepWords: number, freeResultWords: number): boolean {
    const { stepWords, resultWords } = cost;
    if (this.deferred.size === 0 && stepWords <= freeStepWords && resultWords <= freeResultWords) return true;
    const [first, reserved] = this.deferred.entries().next().value ?? [];
    const isReserved = reserved && first !== sequence && canRun(first as Sequence);
    const fits =
      stepWords + (isReserved ? reserved.stepWords : 0) <= freeStepWords &&
      resultWords + (isReserved ? reserved.resultWords : 0) <= freeResultWords;
    if (fits) this.deferred.delete(sequence);
    else this.deferred.set(sequence, cost);
    return fits;
  }
}
