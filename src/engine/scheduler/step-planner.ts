import { CARRIED, LAST_SAMPLED, maskWords, StepPage, StepRow } from '../../channel/layout.js';
import { type OutputSettings, resultWordsFor, type StepWriter, stepWordsFor } from '../../channel/step-writer.js';
import type { PagedCache } from './paged-cache.js';
import type { Roster } from './roster.js';
import type { Request, Sequence } from './sequence.js';
import type { Speculator } from './speculator.js';
import type { SchedulerCounters, SchedulerSettings } from './types.js';

export interface PlannerEvents {
  started(request: Request): void;
  preempted(request: Request): void;
  /** All of the prompt is planned, so the other samples can share it. */
  promptPlanned(request: Request): void;
  failed(request: Request, error: unknown): void;
}

function rowsLeft(sequence: Sequence): number {
  return sequence.wanted - sequence.planned;
}

function canRun(sequence: Sequence): boolean {
  return rowsLeft(sequence) > 0 && sequence.accepting === 0;
}

function shortestFirst(a: Sequence, b: Sequence): number {
  if (a.priority !== b.priority) return a.priority < b.priority ? -1 : 1;
  return rowsLeft(a) - rowsLeft(b) || a.arrival - b.arrival;
}

/** Decides the rows of a step: one for each running stream, then chunks of prompts. */
export class StepPlanner {
  private readonly scratchMask: Int32Array;
  private readonly prompts: Sequence[] = [];
  /** Failing a request frees pages that this step may use, so it waits until the step is written. */
  private readonly failures = new Map<Request, unknown>();
  /** Sequences whose sampling lists found no room in a step, with what they need. The first has it kept for it. */
  private readonly crowdedOut = new Map<Sequence, { readonly stepWords: number; readonly resultWords: number }>();
  private owners: Sequence[] = [];

  constructor(
    private readonly settings: SchedulerSettings,
    private readonly roster: Roster,
    private readonly cache: PagedCache,
    private readonly writer: StepWriter,
    private readonly counters: SchedulerCounters,
    private readonly speculator: Speculator | undefined,
    private readonly events: PlannerEvents,
  ) {
    this.scratchMask = new Int32Array(maskWords(settings.vocabularySize));
  }

  /** Writes a step, and sets `owners[i]` to the sequence of its output i. False means that there is nothing to run. */
  plan(owners: Sequence[]): boolean {
    // Running ahead would leave such a sequence out of every other step, which costs it far more than a wait costs all.
    for (const sequence of this.roster.running.items) {
      if (sequence.awaitsToken || this.speculator?.awaitsLookup(sequence)) return false;
    }
    this.owners = owners;
    for (const sequence of this.crowdedOut.keys()) if (sequence.state !== 'running') this.crowdedOut.delete(sequence);
    this.speculator?.beginStep(this.roster.running.size);
    this.planStreams();
    this.roster.admit();
    this.planPrompts();
    if (this.failures.size > 0) {
      for (const [request, error] of this.failures) this.events.failed(request, error);
      this.failures.clear();
      if (this.writer.rowCount === 0) return this.plan(owners);
    }
    return this.writer.rowCount > 0;
  }

  private isStream(sequence: Sequence): boolean {
    return sequence.active && sequence.generated + sequence.pending > 0 && rowsLeft(sequence) <= 1;
  }

  private planStreams(): void {
    const running = this.roster.running.items;
    for (let at = 0; at < running.length; at++) {
      const sequence = running[at] as Sequence;
      if (canRun(sequence) && this.isStream(sequence) && this.makeRoom(sequence)) this.addRows(sequence, 1);
    }
  }

  /** Preempts from the back, where no sequence has rows in this step yet. False if that reached the sequence itself. */
  private makeRoom(sequence: Sequence): boolean {
    while (!this.cache.extend(sequence, sequence.wanted)) {
      const victim = this.roster.running.items.at(-1) as Sequence;
      // One with no rows left needs nothing more than the results in flight.
      if (rowsLeft(victim) === 0) this.roster.withdraw(victim, 'held');
      else {
        if (victim.active) {
          this.counters.preemptions++;
          this.events.preempted(victim.request);
        }
        this.roster.preempt(victim);
      }
      if (victim === sequence) return false;
    }
    return true;
  }

  /** The first prompt in rank gets at least half of the rows, so it cannot starve; shorter ones may take the rest. */
  private planPrompts(): void {
    const { prompts, writer, settings } = this;
    for (const sequence of this.roster.running.items)
      if (canRun(sequence) && !this.isStream(sequence)) prompts.push(sequence);
    const first = prompts.shift();
    if (!first) return;
    const streams = writer.rowCount;
    const end = Math.min(settings.limits.rows, streams > 0 ? streams + settings.prefillShare : settings.limits.rows);

    this.catchUp(first);
    let shorter = 0;
    for (const sequence of prompts) if (rowsLeft(sequence) < rowsLeft(first)) shorter += rowsLeft(sequence);
    const budget = end - streams;
    // If the first finds no room in the step, nothing may pass it: then the streams that take the room run out.
    if (this.addChunk(first, Math.max(Math.ceil(budget / 2), budget - shorter)) > 0) {
      for (const sequence of prompts.sort(shortestFirst)) {
        if (writer.rowCount === end) break;
        this.catchUp(sequence);
        this.addChunk(sequence, end - writer.rowCount);
      }
    }
    prompts.length = 0;
  }

  /** Skips what the cache holds, which includes what others have computed since the sequence was admitted. */
  private catchUp(sequence: Sequence): void {
    if (this.cache.adopt(sequence)) this.roster.reconsider();
    this.recordProgress(sequence, true);
  }

  private addChunk(sequence: Sequence, rows: number): number {
    const added = this.addRows(sequence, Math.min(rows, rowsLeft(sequence)));
    if (added === 0) return 0;
    const { request } = sequence;
    if (!sequence.active) this.roster.activate(sequence);
    if (!request.started) this.events.started(request);
    if (this.isStream(sequence)) this.roster.stopAgeing(sequence);
    this.recordProgress(sequence, false);
    this.roster.reconsider();
    return added;
  }

  private recordProgress({ request, planned }: Sequence, fromCache: boolean): void {
    const { length } = request.spec.prompt;
    const gain = Math.min(planned, length) - request.reached;
    if (gain <= 0) return;
    request.reached += gain;
    if (fromCache) request.cachedTokens += gain;
    this.counters.promptTokens += gain;
    if (request.reached === length) this.events.promptPlanned(request);
  }

  /** Adds as many of `rows` rows as the step has room for, with their pages and outputs. Returns how many. */
  private addRows(sequence: Sequence, rows: number): number {
    const { writer, cache } = this;
    const { request, planned: start } = sequence;
    const { sampling } = request;
    if (this.failures.size > 0 && this.failures.has(request)) return 0;

    const unmapped = Math.max(0, cache.pagesFor(start + rows) - sequence.mappedPages);
    let stepWords = writer.freeStepWords - unmapped * StepPage.size - rows * StepRow.size;
    let resultWords = writer.freeResultWords;
    let outputs = this.settings.limits.outputs - writer.outputCount;
    if (stepWords < 0) return 0;

    let end = start + rows;
    const firstScore = request.scoresPlanned;
    let scores = Math.max(0, Math.min(end, request.scoresWanted) - firstScore);
    if (scores > 0) {
      const score = sampling.scoreOf(0);
      const room = Math.floor(Math.min(outputs, stepWords / stepWordsFor(score), resultWords / resultWordsFor(score)));
      if (room < scores) {
        scores = room;
        end = firstScore + room;
      }
      outputs -= scores;
      stepWords -= scores * stepWordsFor(score);
      resultWords -= scores * resultWordsFor(score);
    }

    let draw: OutputSettings | undefined;
    if (end === sequence.wanted && sequence.wantsToken) {
      try {
        draw = sampling.drawOf(sequence, this.scratchMask);
      } catch (error) {
        this.failures.set(request, error);
        return 0;
      }
      if (outputs === 0 || !this.claimRoom(sequence, draw, stepWords, resultWords)) {
        draw = undefined;
        end--;
      }
    }
    if (end <= start) return 0;

    const isStream = this.isStream(sequence);
    const rowOfZero = this.writeRows(sequence, end);
    for (; scores > 0; scores--) {
      const position = request.scoresPlanned++;
      const score = sampling.scoreOf(sequence.tokens[position + 1] as number);
      this.owners[writer.addOutput(rowOfZero + position, score)] = sequence;
    }
    if (draw) {
      this.owners[writer.addOutput(rowOfZero + end - 1, draw)] = sequence;
      sequence.pending++;
      this.speculator?.extend(sequence, draw, isStream);
    }
    return end - start;
  }

  /** Sequences with long lists take turns, or those early in the order would keep the others out until they end. */
  private claimRoom(sequence: Sequence, draw: OutputSettings, freeStepWords: number, freeResultWords: number): boolean {
    const [stepWords, resultWords] = [stepWordsFor(draw), resultWordsFor(draw)];
    const [first, kept] = this.crowdedOut.entries().next().value ?? [];
    const isKept = kept && first !== sequence && canRun(first as Sequence);
    const fits =
      stepWords + (isKept ? kept.stepWords : 0) <= freeStepWords &&
      resultWords + (isKept ? kept.resultWords : 0) <= freeResultWords;
    if (fits) this.crowdedOut.delete(sequence);
    else this.crowdedOut.set(sequence, { stepWords, resultWords });
    return fits;
  }

  /** Returns what to add to a position to get its row. */
  private writeRows(sequence: Sequence, end: number): number {
    const { writer } = this;
    const { tableRow, tokens, known, planned, drafts } = sequence;
    if (!this.cache.extend(sequence, end)) throw new Error('a running sequence has no room for its rows');
    this.cache.map(sequence, writer);
    const rowOfZero = writer.rowCount - planned;
    for (let position = planned; position < end; position++) {
      if (position < known) writer.addRow(tokens[position] as number, position, tableRow, tokens[position + 1]);
      else if (drafts.areCarried) writer.addRow(CARRIED, position + drafts.ahead.checked, tableRow);
      else writer.addRow(LAST_SAMPLED, position, tableRow);
    }
    sequence.planned = end;
    this.cache.share(sequence);
    return rowOfZero;
  }
}
