// Drafts as the scheduler sees them. A draft is one more row with one more sample, and it is accepted if the sample before
// it gave the same token. A sample depends only on the seed, the position and the logits, so the tokens that come out are
// those that would have come without drafts. New drafts also stay on the device, with where they start, so the step
// that verifies them is planned before they are known.
import { CARRIED, DRAFT_WORDS, maskWords, StepPage, StepRow, shortMatchOf } from '../../channel/layout.js';
import type { ResultReader } from '../../channel/result-reader.js';
import type { SequencePlan } from '../../channel/step-plan.js';
import { DraftPolicy } from '../speculation/draft-policy.js';
import type { SpeculationSettings } from '../speculation/types.js';
import type { PagedCache } from './paged-cache.js';
import type { Sequence } from './sequence.js';
import type { StepBudget } from './step-budget.js';
import type { SchedulerSettings, SchedulerSink } from './types.js';

export type DraftWork = Pick<SequencePlan, 'drafts' | 'newDrafts'>;

export const NO_DRAFT_WORK: DraftWork = { drafts: [], newDrafts: 0 };

/** What one more sample takes of a step and of its results. */
export interface SampleCost {
  readonly stepWords: number;
  readonly resultWords: number;
}

/** The most drafts that the sequence's next step can have to verify. */
export function draftsToVerify({ oldestPlan, drafts, nextLookupFails, constraint }: Sequence): number {
  if (oldestPlan) return nextLookupFails ? 0 : oldestPlan.newDrafts;
  return Math.min(drafts.length, constraint?.maxDrafts ?? drafts.length);
}

/** Hands an output's token to its sequence, and says whether the sequence goes on. */
export type TakeToken = (sequence: Sequence, results: ResultReader, output: number) => boolean;

export class Speculator {
  readonly policy: DraftPolicy;
  private readonly scratchMask: Int32Array;
  /** For the step that is being planned: each sequence's drafts, and the rows that all of them may still take. */
  private depth = 0;
  private spareRows = 0;

  constructor(
    private readonly settings: SchedulerSettings,
    private readonly speculation: SpeculationSettings,
    private readonly cache: PagedCache,
    private readonly sink: SchedulerSink,
  ) {
    this.policy = new DraftPolicy(speculation);
    this.scratchMask = new Int32Array(maskWords(settings.vocabularySize));
  }

  /** On a CPU, rows that become padding cost far more than a wait to learn whether the lookup in flight has succeeded. */
  awaitsLookup(sequence: Sequence): boolean {
    const { method, device } = this.speculation;
    return (
      device === 'cpu' &&
      method === 'ngram' &&
      sequence.wantsToken &&
      sequence.outputPlaceholders > 0 &&
      draftsToVerify(sequence) > 0
    );
  }

  /** Every running sequence keeps an output, and prompts keep half of the other rows. */
  beginStep(running: number): void {
    const { rows, outputs } = this.settings.limits;
    const sequences = Math.max(1, running);
    this.spareRows = Math.min(outputs - sequences, Math.floor((rows - sequences) / 2));
    this.depth = this.policy.depth(sequences, Math.max(0, Math.floor(this.spareRows / sequences)));
  }

  stepPlanned(): void {
    this.policy.forget();
  }

  /** The drafts that follow a sample whose row ends at `end`, and the request for more. */
  plan(sequence: Sequence, end: number, isDecoding: boolean, cost: SampleCost, budget: StepBudget): DraftWork {
    // The last token that is wanted needs no row.
    const wanted = sequence.request.spec.maxTokens - sequence.generated - sequence.outputPlaceholders - 1;
    if (wanted === 0) return NO_DRAFT_WORK;
    const { depth } = this;
    const ahead = sequence.oldestPlan;
    // Rows get pages as if the step in flight accepted all of its drafts.
    let position = end + (ahead?.drafts.length ?? 0);

    const drafts: number[] = [];
    const maxDrafts = isDecoding ? Math.min(draftsToVerify(sequence), wanted, this.spareRows) : 0;
    // The position after a draft gets its page too, so that the next step's first row has one wherever it falls.
    while (
      drafts.length < maxDrafts &&
      this.reserve(sequence, position + 2, StepRow.size + cost.stepWords, cost.resultWords, budget)
    ) {
      drafts.push(ahead ? CARRIED - 1 - drafts.length : (sequence.drafts[drafts.length] as number));
      position++;
    }
    budget.spend(drafts.length, drafts.length, 0, 0);
    this.spareRows -= drafts.length;
    const makes = depth > 0 && wanted > 1 && this.reserve(sequence, position + depth, DRAFT_WORDS, depth, budget);
    return { drafts, newDrafts: makes ? depth : 0 };
  }

  /** Takes the sample at `first`, those after the accepted drafts, and the new drafts at `slot` among the step's. */
  takeTokens(
    sequence: Sequence,
    plan: SequencePlan,
    results: ResultReader,
    first: number,
    slot: number,
    take: TakeToken,
  ): void {
    const { drafts, constraint } = sequence;
    const verified = Math.min(plan.drafts.length, drafts.length);
    // Those that a constraint forbids say nothing of how well drafts are made. Those past `maxTokens` are there only if
    // the step was planned before the last one ended, so counting them would make the figures depend on timing.
    const useful = sequence.state === 'ended' ? 0 : sequence.request.spec.maxTokens - sequence.generated - 1;
    const counted = Math.min(verified, useful, constraint?.maxDrafts ?? verified);

    let accepted = 0;
    let continues = true;
    for (let place = 0; continues; place++) {
      const matches = place < verified && results.token(first + place) === drafts[place];
      if (place < counted) this.policy.observe(place, matches);
      if (matches && place < counted) accepted++;
      if (place > 0) sequence.acceptDraft();
      continues = take(sequence, results, first + place);
      if (!matches) break;
      continues &&= plan.maskWords === 0 || constraint?.maskWasRight(place, this.scratchMask) === true;
      // The device has gone on, so the next step starts from the wrong token.
      if (!continues) sequence.discardSample();
    }
    if (counted > 0) this.sink.drafts(sequence.request.id, counted, accepted);

    const lead = continues && plan.newDrafts > 0 ? results.drafted(slot, 0) : undefined;
    sequence.nextLookupFails = lead !== undefined && lead < 0 && shortMatchOf(lead) + 1 < this.speculation.minNgram;
    const found: number[] = [];
    while (lead !== undefined && lead >= 0 && found.length < plan.newDrafts)
      found.push(results.drafted(slot, found.length));
    sequence.drafts = found;
    constraint?.lookAhead(found);
  }

  /** Takes pages for `positions` and room in the step, if there are both. Nobody is preempted for a draft. */
  private reserve(
    sequence: Sequence,
    positions: number,
    stepWords: number,
    resultWords: number,
    budget: StepBudget,
  ): boolean {
    const { cache } = this;
    const more = Math.max(0, cache.pagesFor(positions) - sequence.pages.length);
    const words = stepWords + more * StepPage.size;
    if (positions > this.settings.limits.length || more > cache.available) return false;
    if (words > budget.freeStepWords || resultWords > budget.freeResultWords) return false;
    cache.extend(sequence, positions);
    budget.spend(0, 0, words, resultWords);
    return true;
  }
}
