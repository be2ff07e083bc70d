import { OutputStatus } from '../../channel/layout.js';
import type { ResultReader } from '../../channel/result-reader.js';
import type { ExpertTraffic } from '../../channel/ring.js';
import { STEPS_IN_FLIGHT } from '../../channel/ring.js';
import { outputsOf, type SequencePlan, type StepMask, type StepPlan } from '../../channel/step-plan.js';
import { UserError } from '../../errors.js';
import { type Counters, ZERO_COUNTERS } from '../counters.js';
import type { Constraint } from '../types.js';
import { ConstraintState } from './constraint-state.js';
import { CrashIsolation } from './crash-isolation.js';
import { PagedCache } from './paged-cache.js';
import { RequestQueues } from './request-queues.js';
import { splitSeed } from './sampling.js';
import { Request, Sequence } from './sequence.js';
import { Speculator, type TakeToken } from './speculator.js';
import { type PlannedStep, StepPlanner } from './step-planner.js';
import type { Finish, ScheduledRequest, SchedulerSettings, SchedulerSink } from './types.js';

function needsMask(sequence: Sequence, part: SequencePlan): boolean {
  return part.maskWords > 0 && sequence.state !== 'ended' && sequence.outputPlaceholders > 0;
}

/** Its mask depends on a token that is still in flight, or that the constraint is still processing. */
function lacksMask(sequence: Sequence, part: SequencePlan): boolean {
  return needsMask(sequence, part) && (sequence.oldestPlan !== part || sequence.constraint?.isBusy === true);
}

/**
 * Turns requests into steps, and results into tokens. It has no clock and does no I/O. Steps are completed in the order
 * that they were planned, and the next may be planned while one is in flight.
 */
export class Scheduler {
  /** Whoever reports them sets them back to zero. */
  readonly counters: Counters = { ...ZERO_COUNTERS };
  readonly cache: PagedCache;
  readonly queues: RequestQueues;
  private readonly planner: StepPlanner;
  private readonly speculator: Speculator | undefined;
  private readonly requests = new Map<number, Request>();
  /** Oldest first. */
  private readonly inFlight: PlannedStep[] = [];
  private unmasked: PlannedStep | undefined;
  private readonly maskBuffers: Int32Array[] = [];
  private readonly isolation = new CrashIsolation();
  private arrivals = 0;

  /** `wake` is called when a constraint or a restore has ended, so that there may be more to do. */
  constructor(
    private readonly settings: SchedulerSettings,
    private readonly sink: SchedulerSink,
    private readonly wake: () => void,
  ) {
    this.cache = new PagedCache(settings, this.counters, {
      restoreFailed: (sequence) => this.queues.preempt(sequence),
      changed: () => {
        this.queues.reconsider();
        wake();
      },
    });
    this.queues = new RequestQueues(settings, this.cache);
    this.speculator = settings.speculation && new Speculator(settings, settings.speculation, this.cache, sink);
    this.planner = new StepPlanner(settings, this.queues, this.cache, this.counters, this.speculator, sink, (request) =>
      this.enqueueHeld(request),
    );
  }

  get openRequests(): number {
    return this.requests.size;
  }

  /** `constraints` has one for each sample, or none. The scheduler disposes of them. */
  add(id: number, spec: ScheduledRequest, constraints: readonly Constraint[] = []): void {
    const request = new Request(id, spec, this.settings.vocabularySize);
    const priority = this.settings.schedulingPolicy === 'priority' ? (spec.priority ?? 0) : 0;
    const seed = spec.sampling.seed ?? splitSeed(this.settings.seed, id);
    for (let sample = 0; sample < spec.n; sample++) {
      const constraint = constraints[sample];
      const state = constraint && this.stateOf(constraint, request, sample);
      request.sequences.push(new Sequence(request, sample, priority, this.arrivals++, seed, state));
    }
    this.requests.set(id, request);
    if (spec.maxTokens === 0 && request.promptLogprobsWanted === 0) this.endWithoutTokens(request);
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

  /** Takes a request out of the queues, and frees its pages, until `resume`. */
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

  /** The workers have failed, so the devices' cache and the steps in flight are lost. Every sequence is recomputed. */
  dropSteps(cause: string): void {
    const requests = [...this.requests.values()];
    const running = requests.filter(({ sequences }) =>
      sequences.some((each) => each.active || each.outputPlaceholders > 0),
    );
    const culprit = this.inFlight.length > 0 ? this.isolation.recordCrash(running) : undefined;
    this.inFlight.length = 0;
    this.unmasked = undefined;
    for (const sequence of [...this.queues.running.items]) this.queues.preempt(sequence);
    this.cache.dropPages();
    for (const request of requests) {
      request.promptLogprobsPlanned = request.promptLogprobsDone;
      for (const sequence of request.sequences) sequence.forgetSteps();
      this.enqueueHeld(request);
    }
    // A user error, since clients retry a server error by themselves.
    if (culprit)
      this.fail(culprit, new UserError(`this request keeps making the workers fail, even with no other: ${cause}`));
  }

  /** Whether the last step that was scheduled awaits `takeMasks`. No other is scheduled until then. */
  get awaitsMasks(): boolean {
    return this.unmasked !== undefined;
  }

  /** Whether `takeMasks` would discard no sample. */
  get masksAreReady(): boolean {
    const { unmasked } = this;
    return !unmasked?.sequences.some((sequence, at) =>
      lacksMask(sequence, unmasked.plan.sequences[at] as SequencePlan),
    );
  }

  /** Whether any sequence could go on without the constraints that are busy. */
  get hasOtherWork(): boolean {
    const { running, waiting } = this.queues;
    return waiting.size > 0 || running.items.some(({ constraint }) => !constraint?.isBusy);
  }

  /** The next step. Undefined means that there is none until a result, a mask or a request comes. */
  schedule(): StepPlan | undefined {
    if (this.unmasked) return undefined;
    if (this.isolation.review(this.inFlight.length)) this.holdAllButAllowed();
    const step = this.inFlight.length < STEPS_IN_FLIGHT ? this.planner.plan() : undefined;
    if (!step) return undefined;
    this.inFlight.push(step);
    this.cache.clock.planned++;
    this.cache.snapshots?.stepPlanned();
    if (step.plan.sequences.some(({ maskWords }) => maskWords > 0)) this.unmasked = step;
    this.queues.age();
    this.speculator?.stepPlanned();
    return step.plan;
  }

  /**
   * The masks of the last step that was scheduled. They are valid until the next call. A sequence whose constraint is
   * not ready has its sample discarded, and is not scheduled until it is.
   */
  takeMasks(): StepMask[] {
    const { unmasked, maskBuffers } = this;
    const masks: StepMask[] = [];
    if (!unmasked) return masks;
    this.unmasked = undefined;
    let [used, end] = [0, 0];
    for (const [at, part] of unmasked.plan.sequences.entries()) {
      const sequence = unmasked.sequences[at] as Sequence;
      end += outputsOf(part);
      if (lacksMask(sequence, part)) {
        sequence.discardSample();
        sequence.constraint?.missStep();
        this.queues.reconsider();
      } else if (needsMask(sequence, part)) {
        const first = end - 1 - part.drafts.length;
        const nextBuffer = (): Int32Array => (maskBuffers[used++] ??= new Int32Array(part.maskWords));
        try {
          for (const [place, mask] of sequence.constraint?.masks(part.drafts.length, nextBuffer).entries() ?? [])
            if (mask) masks.push({ output: first + place, mask });
        } catch (error) {
          this.fail(sequence.request, error);
        }
      }
    }
    return masks;
  }

  noteExpertTraffic(traffic: ExpertTraffic): void {
    this.counters.expertChoices += traffic.choices;
    this.counters.expertMisses += traffic.misses;
    this.counters.expertSwaps += traffic.swaps;
    if (traffic.choices > 0) this.speculator?.policy.observeTraffic(traffic);
  }

  /** Takes the results of the oldest step in flight. */
  complete(results: ResultReader): void {
    const { plan, sequences } = this.inFlight.shift() as PlannedStep;
    this.cache.clock.completed++;
    let [output, draftSlot] = [0, 0];
    for (let at = 0; at < sequences.length; at++) {
      const sequence = sequences[at] as Sequence;
      const part = plan.sequences[at] as SequencePlan;
      for (let left = part.promptLogprobs?.count ?? 0; left > 0; left--)
        this.takePromptLogprob(sequence, results, output++);
      if (!part.sampling) continue;
      if (sequence.retire(part)) {
        if (this.speculator) this.speculator.takeTokens(sequence, part, results, output, draftSlot, this.takeToken);
        else this.takeToken(sequence, results, output);
      }
      output += 1 + part.drafts.length;
      if (part.newDrafts > 0) draftSlot++;
    }
  }

  private stateOf(constraint: Constraint, request: Request, sample: number): ConstraintState {
    const failed = (error: unknown): void => {
      if (request.sequences[sample]?.state !== 'ended') this.fail(request, error);
      this.wake();
    };
    return new ConstraintState(constraint, request.sampling.settings.mask, { ready: this.wake, failed });
  }

  private takePromptLogprob(sequence: Sequence, results: ResultReader, output: number): void {
    const { request } = sequence;
    if (request.openSamples === 0 || !this.checkStatus(sequence, results.status(output))) return;
    this.sink.promptLogprob(request.id, results, output);
    if (++request.promptLogprobsDone === request.promptLogprobsWanted && request.spec.maxTokens === 0)
      this.endWithoutTokens(request);
  }

  private readonly takeToken: TakeToken = (sequence, results, output) => {
    const { request } = sequence;
    if (sequence.state === 'ended' || !this.checkStatus(sequence, results.status(output))) return false;
    if (!request.promptRead) this.reportPrefill(request);

    const token = results.token(output);
    sequence.append(token);
    let finish: Finish;
    if (request.sampling.stopTokens.has(token)) finish = 'stop';
    else if (sequence.generated === request.spec.maxTokens) finish = 'length';
    try {
      if (!finish) sequence.constraint?.accept(token);
    } catch (error) {
      this.fail(request, error);
      return false;
    }
    this.counters.generatedTokens++;
    this.sink.token(request.id, sequence.sample, finish, results, output);
    if (finish) this.end(sequence);
    else if (sequence.state === 'waiting') this.queues.reconsider();
    return !finish;
  };

  private checkStatus(sequence: Sequence, status: number): boolean {
    if (status === OutputStatus.ok) return true;
    if (status === OutputStatus.allMasked) {
      this.fail(sequence.request, new UserError("the request's constraints and bans leave no token to generate"));
    } else {
      this.counters.nonFiniteOutputs++;
      this.cache.invalidate(sequence);
      this.fail(sequence.request, new Error('the model gave logits that are not finite for this request'));
    }
    return false;
  }

  private reportPrefill(request: Request): void {
    const { length } = request.spec.prompt;
    request.promptRead = true;
    this.counters.promptTokens += length - request.reached;
    request.reached = length;
    if (this.settings.enablePrefixCaching && request.promptLogprobsWanted === 0) {
      this.counters.prefixQueries += length;
      this.counters.prefixHits += request.cachedTokens;
    }
    this.sink.promptRead(request.id, request.cachedTokens);
  }

  private endWithoutTokens(request: Request): void {
    this.reportPrefill(request);
    for (const sequence of request.sequences) {
      if (sequence.state !== 'ended') this.sink.empty(request.id, sequence.sample);
      this.end(sequence);
    }
  }

  private hold({ sequences }: Request): void {
    for (const sequence of sequences) if (sequence.state !== 'ended') this.queues.withdraw(sequence, 'held');
  }

  private holdAllButAllowed(): void {
    for (const request of this.requests.values()) {
      if (this.isolation.allows(request)) this.enqueueHeld(request);
      else this.hold(request);
    }
  }

  /** One sample prefills the prompt. The others join the queue when they can share its pages. */
  private enqueueHeld(request: Request): void {
    if (request.paused || !this.isolation.allows(request)) return;
    for (const sequence of request.sequences) {
      if (sequence.state === 'ended') continue;
      if (sequence.state === 'held') this.queues.enqueue(sequence);
      if (request.reached < request.spec.prompt.length) return;
    }
  }

  private fail(request: Request, error: unknown): void {
    this.sink.failed(request.id, error);
    this.cancel(request.id);
  }

  private end(sequence: Sequence): void {
    if (sequence.state === 'ended') return;
    this.queues.withdraw(sequence, 'ended');
    if (--sequence.request.openSamples === 0) this.requests.delete(sequence.request.id);
    sequence.constraint?.dispose();
  }
}
