import type { SequencePlan } from '../../channel/step-plan.js';
import type { Seed } from '../../channel/step-writer.js';
import type { ConstraintState } from './constraint-state.js';
import { EMPTY_PREFIX } from './prefix-index.js';
import type { Ranked } from './ranked-list.js';
import { RequestSampling, seedOfSample } from './sampling.js';
import type { ScheduledRequest } from './types.js';

/** One prompt and its samples. */
export class Request {
  readonly sequences: Sequence[] = [];
  readonly sampling: RequestSampling;
  /** How many prompt tokens after the first need logprobs; how many of those are planned, and how many are back. */
  readonly promptLogprobsWanted: number;
  promptLogprobsPlanned = 0;
  promptLogprobsDone = 0;
  /** How far into the prompt any sample has got. Until that is the end, only one sample runs. */
  reached = 0;
  cachedTokens = 0;
  /** The tiers' keys of the prompt's blocks, as far as they have been needed. */
  readonly blockKeys: string[] = [];
  openSamples: number;
  /** Samples that have been given rows since they were admitted. */
  activeSamples = 0;
  started = false;
  promptRead = false;
  paused = false;

  constructor(
    readonly id: number,
    readonly spec: ScheduledRequest,
    vocabularySize: number,
  ) {
    this.sampling = new RequestSampling(spec, vocabularySize);
    this.promptLogprobsWanted = spec.promptLogprobs === undefined ? 0 : spec.prompt.length - 1;
    this.openSamples = spec.n;
  }
}

/** `held`: out of the queue, because its prompt is being prefilled by a sibling or its reader lags. */
export type SequenceState = 'held' | 'waiting' | 'running' | 'ended';

/** One sample of a request. Each group of fields has one writer. */
export class Sequence implements Ranked {
  readonly seed: Seed;
  private readonly promptLength: number;
  private readonly maxLength: number;

  // Its own methods write these.
  /** The prompt, shared with its siblings until the first token is added; then the output too, and room to grow. */
  tokens: Int32Array;
  tokenCount: number;
  /** Positions below this are in the cache, or will be once the steps in flight have run. Drafts count once accepted. */
  computedTokens = 0;
  /** Its parts of the steps in flight that sample for it, of which there are at most two. */
  oldestPlan: SequencePlan | undefined;
  private newerPlan: SequencePlan | undefined;

  // The request queues write these, and `priority`.
  state: SequenceState = 'held';
  /** Its row of the device's page table, while it runs. */
  tableRow = -1;
  active = false;
  queuedAtStep = 0;
  overtakes = 0;

  // The cache writes these.
  readonly pages: number[] = [];
  /** How many of `pages` the device's table has right. */
  mappedPages = 0;
  /** How many of `pages` the prefix index has been given, and the id of that prefix. */
  cachedPages = 0;
  prefix = EMPTY_PREFIX;
  reservedPages = 0;
  /** How many of `pages` are still on their way from the host tier. */
  awaitedPages = 0;
  /** See `PagePool`. */
  isLate = false;

  // The speculator writes these.
  /** The drafts that came with the last results. A step that was planned before then takes them from the device. */
  drafts: readonly number[] = [];
  /** The last lookup fell short by more than the token that a step adds, so the next cannot succeed. */
  nextLookupFails = false;

  constructor(
    readonly request: Request,
    readonly sample: number,
    public priority: number,
    readonly arrival: number,
    requestSeed: bigint,
    readonly constraint: ConstraintState | undefined,
  ) {
    this.tokens = request.spec.prompt;
    this.tokenCount = this.tokens.length;
    this.promptLength = this.tokenCount;
    this.maxLength = this.tokenCount + request.spec.maxTokens;
    this.seed = seedOfSample(requestSeed, sample);
  }

  /** Tokens that steps in flight will sample, without drafts. */
  get outputPlaceholders(): number {
    return this.oldestPlan === undefined ? 0 : this.newerPlan === undefined ? 1 : 2;
  }

  get generated(): number {
    return this.tokenCount - this.promptLength;
  }

  /** Whether a token is still to be sampled, beyond those in flight. */
  get wantsToken(): boolean {
    return this.tokenCount + this.outputPlaceholders < this.maxLength;
  }

  /** How many positions need rows. The last token needs none unless another is to follow it. */
  get wanted(): number {
    return Math.min(this.tokenCount + this.outputPlaceholders, this.maxLength - 1);
  }

  /** The first position whose distribution is wanted, and so the first that the prefix cache cannot skip. */
  get firstOutputPosition(): number {
    const { promptLogprobsPlanned, promptLogprobsWanted } = this.request;
    return promptLogprobsPlanned < promptLogprobsWanted ? promptLogprobsPlanned : this.tokenCount - 1;
  }

  /** The cache has given it pages up to here, or has taken them all. */
  startAt(position: number): void {
    this.computedTokens = position;
  }

  schedule(plan: SequencePlan): void {
    this.computedTokens += plan.tokens.length;
    if (!plan.sampling) return;
    if (this.oldestPlan) this.newerPlan = plan;
    else this.oldestPlan = plan;
  }

  /** The plan's results have come. False means that its sample was discarded. */
  retire(plan: SequencePlan): boolean {
    if (this.oldestPlan !== plan) return false;
    this.oldestPlan = this.newerPlan;
    this.newerPlan = undefined;
    return true;
  }

  /** The newest sample in flight, if there is one, will be ignored. A later step runs its row again. */
  discardSample(): void {
    if (this.oldestPlan && this.state === 'running') this.computedTokens--;
    if (this.newerPlan) this.newerPlan = undefined;
    else this.oldestPlan = undefined;
  }

  /** The steps in flight will never end. */
  forgetSteps(): void {
    this.oldestPlan = undefined;
    this.newerPlan = undefined;
  }

  /** The draft's row is in the cache, unless the sequence has lost its pages meanwhile. */
  acceptDraft(): void {
    if (this.state === 'running') this.computedTokens++;
  }

  append(token: number): void {
    if (this.tokenCount === this.tokens.length) {
      const { prompt, maxTokens } = this.request.spec;
      const grown = new Int32Array(prompt.length + Math.min(maxTokens, Math.max(1024, 2 * this.generated)));
      grown.set(this.tokens);
      this.tokens = grown;
    }
    this.tokens[this.tokenCount++] = token;
  }
}
