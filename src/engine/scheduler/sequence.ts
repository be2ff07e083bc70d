import type { Constraint } from '../types.js';
import { Drafts } from './drafts.js';
import { EMPTY_PREFIX } from './prefix-index.js';
import type { Ranked } from './ranked-list.js';
import { RequestSampling, type Seed, seedOfSample } from './sampling.js';
import type { ScheduledRequest } from './types.js';

/** One prompt and its samples. */
export class Request {
  readonly sequences: Sequence[] = [];
  readonly sampling: RequestSampling;
  /** How many prompt tokens after the first need scores; how many of those are planned, and how many are back. */
  readonly scoresWanted: number;
  scoresPlanned = 0;
  scoresDone = 0;
  /** How far into the prompt any sample has got. Until that is the end, only one sample runs. */
  reached = 0;
  cachedTokens = 0;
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
    this.scoresWanted = spec.promptLogprobs === undefined ? 0 : spec.prompt.length - 1;
    this.openSamples = spec.n;
  }
}

/** `held`: out of the queue, because its prompt is being read for a sibling or its reader lags. */
export type SequenceState = 'held' | 'waiting' | 'running' | 'ended';

/** One sample of a request. */
export class Sequence implements Ranked {
  state: SequenceState = 'held';
  /** The prompt, shared with its siblings until the first token is added; then the output too. */
  tokens: Int32Array;
  /** How many of `tokens` there are. */
  known: number;
  /** Tokens that steps in flight will draw. Like `planned`, it leaves drafts out until they are accepted. */
  pending = 0;
  /** Positions below this are in the cache, or will be once the steps in flight have run. */
  planned = 0;
  /** How many of its constraint's promises are still open. */
  accepting = 0;
  readonly seed: Seed;
  readonly drafts = new Drafts();

  /** Its row of the device's page table, while it runs. */
  tableRow = -1;
  active = false;
  readonly pages: number[] = [];
  /** How many of `pages` the device's table has right. */
  mappedPages = 0;
  /** How many of `pages` the prefix index has been given, and the name of that prefix. */
  listedPages = 0;
  prefix = EMPTY_PREFIX;
  promisedPages = 0;

  queuedAtStep = 0;
  overtakes = 0;

  constructor(
    readonly request: Request,
    readonly sample: number,
    public priority: number,
    readonly arrival: number,
    requestSeed: bigint,
    readonly constraint: Constraint | undefined,
  ) {
    this.tokens = request.spec.prompt;
    this.known = this.tokens.length;
    this.seed = seedOfSample(requestSeed, sample);
  }

  get generated(): number {
    return this.known - this.request.spec.prompt.length;
  }

  /** Whether a token is still to be drawn, beyond those in flight. */
  get wantsToken(): boolean {
    return this.generated + this.pending < this.request.spec.maxTokens;
  }

  /** How many positions need rows. The last token needs none unless another is to follow it. */
  get wanted(): number {
    return this.known + this.pending - (this.wantsToken ? 0 : 1);
  }

  /** The first position whose distribution is wanted, and so the first that the cache cannot stand in for. */
  get firstOutputPosition(): number {
    const { scoresPlanned, scoresWanted } = this.request;
    return scoresPlanned < scoresWanted ? scoresPlanned : this.known - 1;
  }

  /** Whether its next draw depends on a token that the host has not seen. */
  get awaitsToken(): boolean {
    if (this.pending === 0 || !this.wantsToken || !this.constraint) return false;
    const { checked, made } = this.drafts.ahead;
    // The most tokens that the step in flight and the next can draw.
    return (this.constraint.freeTokens ?? 0) < this.pending + checked + 1 + made;
  }

  /** The steps in flight will never end. */
  forgetSteps(): void {
    this.pending = 0;
    this.drafts.inFlight.length = 0;
  }

  append(token: number): void {
    if (this.known === this.tokens.length) {
      const { prompt, maxTokens } = this.request.spec;
      const grown = new Int32Array(prompt.length + Math.min(maxTokens, Math.max(1024, 2 * this.generated)));
      grown.set(this.tokens);
      this.tokens = grown;
    }
    this.tokens[this.known++] = token;
  }
}
