import { OutputStatus, SAMPLE } from '../../channel/layout.js';
import type { ResultReader } from '../../channel/result-reader.js';
import { STEPS_IN_FLIGHT } from '../../channel/ring.js';
import type { StepWriter } from '../../channel/step-writer.js';
import { UserError } from '../../errors.js';
import type { Constraint } from '../types.js';
import { PagedCache } from './paged-cache.js';
import { Roster } from './roster.js';
import { splitSeed } from './sampling.js';
import { Request, Sequence } from './sequence.js';
import { Speculator, type TakeToken } from './speculator.js';
import { StepPlanner } from './step-planner.js';
import { Suspects } from './suspects.js';
import type { Finish, ScheduledRequest, SchedulerCounters, SchedulerSettings, SchedulerSink } from './types.js';

/**
 * Turns requests into steps, and results into tokens. It has no clock and does no I/O. Steps are completed in the order
 * that they were planned, and the next may be planned while one is in flight.
 */
export class Scheduler {
  readonly counters: SchedulerCounters = {
    promptTokens: 0,
    generatedTokens: 0,
    preemptions: 0,
    nonFiniteOutputs: 0,
    prefixQueries: 0,
    prefixHits: 0,
  };
  readonly cache: PagedCache;
  readonly roster: Roster;
  private readonly planner: StepPlanner;
  private readonly speculator: Speculator | undefined;
  private readonly requests = new Map<number, Request>();
  /** For each step in flight, the sequence of each output. */
  private readonly owners: Sequence[][] = Array.from({ length: STEPS_IN_FLIGHT }, () => []);
  private readonly suspects = new Suspects();
  private plannedSteps = 0;
  private completedSteps = 0;
  private arrivals = 0;

  /** `watch` is given a promise when a sequence must sit out until then. Plan again once it resolves. */
  constructor(
    private readonly settings: SchedulerSettings,
    writer: StepWriter,
    private readonly sink: SchedulerSink,
    private readonly watch: (until: Promise<void>) => void,
  ) {
    this.cache = new PagedCache(settings);
    this.roster = new Roster(settings, this.cache);
    this.speculator = settings.speculation && new Speculator(settings, settings.speculation, this.cache, writer, sink);
    this.planner = new StepPlanner(settings, this.roster, this.cache, writer, this.counters, this.speculator, {
      started: (request) => {
        request.started = true;
        sink.started(request.id);
      },
      preempted: (request) => sink.preempted(request.id),
      promptPlanned: (request) => this.enqueueHeld(request),
      failed: (request, error) => this.fail(request, error),
    });
  }

  get openRequests(): number {
    return this.requests.size;
  }

  /** `constraints` has one for each sample, or none. The scheduler disposes of them. */
  add(id: number, spec: ScheduledRequest, constraints: readonly Constraint[] = []): void {
    const request = new Request(id, spec, this.settings.vocabularySize);
    const priority = this.settings.schedulingPolicy === 'priority' ? (spec.priority ?? 0) : 0;
    const seed = spec.sampling.seed ?? splitSeed(this.settings.seed, id);
    for (let sample = 0; sample < spec.n; sample++)
      request.sequences.push(new Sequence(request, sample, priority, this.arrivals++, seed, constraints[sample]));
    this.requests.set(id, request);
    if (spec.maxTokens === 0 && request.scoresWanted === 0) this.endWithoutTokens(request);
    else this.enqueueHeld(request);
  }

  /** Ends one sample. Like the three below, it ignores a request that has ended. */
  stop(id: number, sample: number): void {
    const sequence = this.requests.get(id)?.sequences[sample];
    if (!sequence) return;
    this.end(sequence);
    this.enqueueHeld(sequence.request);
  }

  cancel(id: number): void {
    for (const sequence of this.requests.get(id)?.sequences ?? []) this.end(sequence);
  }

  /** Sets a request aside, holding no pages, until `resume`. */
  pause(id: number): void {
    const request = this.requests.get(id);
    if (!request) return;
    request.paused = true;
    this.hold(request);
  }

  resume(id: number): void {
    const request = this.requests.get(id);
    if (!request) return;
    request.paused = false;
    this.enqueueHeld(request);
  }

  /** The workers have failed, and taken the cache and the steps in flight along. Every sequence is computed again. */
  dropSteps(cause: string): void {
    const requests = [...this.requests.values()];
    const running = requests.filter(({ sequences }) => sequences.some(({ active, pending }) => active || pending > 0));
    const culprit = this.plannedSteps > this.completedSteps ? this.suspects.accuse(running) : undefined;
    this.completedSteps = this.plannedSteps;
    for (const sequence of [...this.roster.running.items]) this.roster.preempt(sequence);
    this.cache.forgetPrefixes();
    for (const request of requests) {
      request.scoresPlanned = request.scoresDone;
      for (const sequence of request.sequences) sequence.forgetSteps();
      this.enqueueHeld(request);
    }
    // Not a fault of the server's, since clients send such a request again by themselves.
    if (culprit)
      this.fail(culprit, new UserError(`this request keeps making the workers fail, even with no other: ${cause}`));
  }

  /** Gives the writer the next step. False means that there is none until a result or a request comes. */
  plan(): boolean {
    if (this.suspects.review(this.plannedSteps - this.completedSteps)) this.holdAllButAllowed();
    if (this.plannedSteps - this.completedSteps === STEPS_IN_FLIGHT) return false;
    if (!this.planner.plan(this.owners[this.plannedSteps % STEPS_IN_FLIGHT] as Sequence[])) return false;
    this.plannedSteps++;
    this.roster.age();
    this.speculator?.stepPlanned();
    return true;
  }

  /** Takes the results of the oldest step in flight. */
  complete(results: ResultReader): void {
    const owners = this.owners[this.completedSteps++ % STEPS_IN_FLIGHT] as Sequence[];
    const { outputCount } = results;
    for (let output = 0; output < outputCount; output++) {
      const sequence = owners[output] as Sequence;
      if (results.target(output) !== SAMPLE) {
        this.takeScore(sequence, results, output);
        continue;
      }
      sequence.pending--;
      if (!this.speculator) this.takeToken(sequence, results, output);
      else {
        output += this.speculator.takeTokens(sequence, results, output, this.takeToken) - 1;
        this.awaitConstraint(sequence, this.speculator.foresee(sequence));
      }
    }
  }

  private takeScore(sequence: Sequence, results: ResultReader, output: number): void {
    const { request } = sequence;
    if (request.openSamples === 0 || !this.isSound(sequence, results.status(output))) return;
    this.sink.promptScore(request.id, results, output);
    if (++request.scoresDone === request.scoresWanted && request.spec.maxTokens === 0) this.endWithoutTokens(request);
  }

  private readonly takeToken: TakeToken = (sequence, results, output) => {
    const { request } = sequence;
    if (sequence.state === 'ended' || !this.isSound(sequence, results.status(output))) return false;
    if (!request.promptRead) this.announcePrompt(request);

    const token = results.token(output);
    sequence.append(token);
    let finish: Finish;
    if (request.sampling.stopTokens.has(token)) finish = 'stop';
    else if (sequence.generated === request.spec.maxTokens) finish = 'length';
    try {
      if (!finish) this.awaitConstraint(sequence, sequence.constraint?.accept(token));
    } catch (error) {
      this.fail(request, error);
      return false;
    }
    this.counters.generatedTokens++;
    this.sink.token(request.id, sequence.sample, finish, results, output);
    if (finish) this.end(sequence);
    else if (sequence.state === 'waiting') this.roster.reconsider();
    return !finish;
  };

  private awaitConstraint(sequence: Sequence, work: unknown): void {
    if (!(work instanceof Promise)) return;
    sequence.accepting++;
    this.watch(
      work.then(
        () => {
          sequence.accepting--;
        },
        (error: unknown) => {
          if (sequence.state !== 'ended') this.fail(sequence.request, error);
        },
      ),
    );
  }

  private isSound(sequence: Sequence, status: number): boolean {
    if (status === OutputStatus.ok) return true;
    if (status === OutputStatus.allMasked) {
      this.fail(sequence.request, new UserError("the request's constraints and bans leave no token to generate"));
    } else {
      this.counters.nonFiniteOutputs++;
      this.cache.distrust(sequence);
      this.fail(sequence.request, new Error('the model gave logits that are not finite for this request'));
    }
    return false;
  }

  private announcePrompt(request: Request): void {
    const { length } = request.spec.prompt;
    request.promptRead = true;
    this.counters.promptTokens += length - request.reached;
    request.reached = length;
    if (this.settings.enablePrefixCaching && request.scoresWanted === 0) {
      this.counters.prefixQueries += length;
      this.counters.prefixHits += request.cachedTokens;
    }
    this.sink.promptRead(request.id, request.cachedTokens);
  }

  private endWithoutTokens(request: Request): void {
    this.announcePrompt(request);
    for (const sequence of request.sequences) {
      if (sequence.state !== 'ended') this.sink.empty(request.id, sequence.sample);
      this.end(sequence);
    }
  }

  private hold({ sequences }: Request): void {
    for (const sequence of sequences) if (sequence.state !== 'ended') this.roster.withdraw(sequence, 'held');
  }

  private holdAllButAllowed(): void {
    for (const request of this.requests.values()) {
      if (this.suspects.allows(request)) this.enqueueHeld(request);
      else this.hold(request);
    }
  }

  /** One sample reads the prompt. The others join the queue when they can share its pages. */
  private enqueueHeld(request: Request): void {
    if (request.paused || !this.suspects.allows(request)) return;
    for (const sequence of request.sequences) {
      if (sequence.state === 'ended') continue;
      if (sequence.state === 'held') this.roster.enqueue(sequence);
      if (request.reached < request.spec.prompt.length) return;
    }
  }

  private fail(request: Request, error: unknown): void {
    this.sink.failed(request.id, error);
    this.cancel(request.id);
  }

  private end(sequence: Sequence): void {
    if (sequence.state === 'ended') return;
    this.roster.withdraw(sequence, 'ended');
    if (--sequence.request.openSamples === 0) this.requests.delete(sequence.request.id);
    if (sequence.constraint) disposeOf(sequence.constraint);
  }
}

export function disposeOf(constraint: Constraint): void {
  try {
    constraint.dispose();
  } catch {
    // Its sample has ended, so there is nobody to tell, and other requests must go on.
  }
}
