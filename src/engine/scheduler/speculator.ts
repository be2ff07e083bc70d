// Drafts as the scheduler sees them. A draft is one more row with one more draw, and it is accepted if the draw before
// it gave the same token. A draw depends only on the seed, the position and the logits, so the tokens that come out are
// those that would have come without drafts. New drafts also stay on the device, with where they start, so the step
// that checks them is planned before they are known.
import { CARRIED, DRAFT_WORDS, maskWords, StepPage, StepRow, shortMatchOf } from '../../channel/layout.js';
import type { ResultReader } from '../../channel/result-reader.js';
import { type OutputSettings, resultWordsFor, type StepWriter, stepWordsFor } from '../../channel/step-writer.js';
import { DraftPolicy } from '../speculation/draft-policy.js';
import type { SpeculationSettings } from '../speculation/types.js';
import { type Drafts, type DraftWork, NO_DRAFT_WORK } from './drafts.js';
import type { PagedCache } from './paged-cache.js';
import type { Sequence } from './sequence.js';
import type { SchedulerSettings, SchedulerSink } from './types.js';

/** Hands an output's token to its sequence, and says whether the sequence goes on. */
export type TakeToken = (sequence: Sequence, results: ResultReader, output: number) => boolean;

export class Speculator {
  private readonly policy: DraftPolicy;
  private readonly scratchMask: Int32Array;
  /** For the step that is being planned: each sequence's drafts, and the rows that all of them may still take. */
  private depth = 0;
  private spareRows = 0;

  constructor(
    private readonly settings: SchedulerSettings,
    private readonly speculation: SpeculationSettings,
    private readonly cache: PagedCache,
    private readonly writer: StepWriter,
    private readonly sink: SchedulerSink,
  ) {
    this.policy = new DraftPolicy(speculation);
    this.scratchMask = new Int32Array(maskWords(settings.vocabularySize));
  }

  /** On a CPU, rows that become padding cost far more than a wait to learn whether the lookup in flight has succeeded. */
  awaitsLookup(sequence: Sequence): boolean {
    const { method, device } = this.speculation;
    return device === 'cpu' && method === 'ngram' && sequence.wantsToken && sequence.drafts.expected > 0;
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

  /** Follows a sequence's draw, which was the last thing written, with its drafts and the request for more. */
  extend(sequence: Sequence, draw: OutputSettings, isStream: boolean): void {
    sequence.drafts.inFlight.push(this.addWork(sequence, draw, isStream));
  }

  /** Takes the draw at `first` and those of the accepted drafts after it. Returns how many outputs the sequence had. */
  takeTokens(sequence: Sequence, results: ResultReader, first: number, take: TakeToken): number {
    const { drafts } = sequence;
    const { tokens } = drafts;
    const work = drafts.inFlight.shift() as DraftWork;
    const checked = Math.min(work.checked, tokens.length);
    const counts = checked > 0 && sequence.state !== 'ended';

    let accepted = 0;
    let goesOn = true;
    for (let place = 0; goesOn; place++) {
      const matches = place < checked && results.token(first + place) === tokens[place];
      if (counts && place < checked) this.policy.observe(place, matches);
      if (matches) accepted++;
      // The draft's row is in the cache, unless the sequence has lost its pages meanwhile.
      if (place > 0 && sequence.state === 'running') sequence.planned++;
      goesOn = take(sequence, results, first + place);
      if (!matches) break;
      goesOn &&= drafts.foreseen || this.hasSameMask(sequence);
    }
    if (counts) this.sink.drafts(sequence.request.id, checked, accepted);

    tokens.length = 0;
    drafts.nextLookupFails = false;
    if (goesOn && work.made > 0) this.takeDrafts(drafts, results, work);
    return 1 + work.checked;
  }

  /** Has a sequence's constraint look at its new drafts. Those that it forbids are dropped. */
  foresee({ constraint, drafts }: Sequence): Promise<void> | undefined {
    const allowed = drafts.tokens.length > 0 ? constraint?.lookAhead?.([...drafts.tokens]) : undefined;
    drafts.foreseen = allowed !== undefined;
    return allowed?.then((count) => {
      drafts.tokens.length = count;
    });
  }

  private takeDrafts(drafts: Drafts, results: ResultReader, { made, slot }: DraftWork): void {
    const first = results.drafted(slot, 0);
    if (first < 0) drafts.nextLookupFails = shortMatchOf(first) + 1 < this.speculation.leastMatch;
    else for (let pass = 0; pass < made; pass++) drafts.tokens.push(results.drafted(slot, pass));
  }

  private addWork(sequence: Sequence, draw: OutputSettings, isStream: boolean): DraftWork {
    const { drafts, request } = sequence;
    // The last token that is wanted needs no row.
    const wanted = request.spec.maxTokens - sequence.generated - sequence.pending;
    if (wanted === 0) return NO_DRAFT_WORK;
    const { depth } = this;
    // Rows get pages as if the step in flight accepted all of its drafts.
    const position = sequence.planned + drafts.ahead.checked;

    const ready = sequence.pending > 1 ? drafts.expected : drafts.tokens.length;
    const most = isStream ? Math.min(ready, wanted, this.spareRows) : 0;
    if (most > 0 && sequence.constraint && !drafts.foreseen) this.keepMask(sequence, draw.mask);
    let checked = 0;
    while (checked < most && this.addCheck(sequence, checked, position + checked)) checked++;
    this.spareRows -= checked;

    const makes = depth > 0 && wanted > 1 && this.reserve(sequence, position + checked + depth, DRAFT_WORDS, depth);
    const slot = makes ? this.writer.addDraft(checked, depth, !sequence.constraint) : 0;
    return { checked, made: makes ? depth : 0, slot };
  }

  private addCheck(sequence: Sequence, place: number, position: number): boolean {
    const draw = sequence.request.sampling.drawAfterDrafts(sequence, place + 1, this.scratchMask);
    // The position after the draft gets its page too, so that the next step's first row has one wherever it falls.
    if (!this.reserve(sequence, position + 2, StepRow.size + stepWordsFor(draw), resultWordsFor(draw))) return false;
    const token = sequence.pending > 1 ? CARRIED - 1 - place : (sequence.drafts.tokens[place] as number);
    this.writer.addOutput(this.writer.addRow(token, position, sequence.tableRow), draw);
    return true;
  }

  /** Finds pages for `positions` and room in the step. Nobody is preempted for a draft. */
  private reserve(sequence: Sequence, positions: number, stepWords: number, resultWords: number): boolean {
    const { cache, writer } = this;
    const { pages } = sequence;
    const more = Math.max(0, cache.pagesFor(positions) - pages.length);
    if (positions > this.settings.limits.length || more > cache.available) return false;
    if (stepWords + more * StepPage.size > writer.freeStepWords || resultWords > writer.freeResultWords) return false;
    cache.extend(sequence, positions);
    cache.map(sequence, writer);
    return true;
  }

  private keepMask({ drafts }: Sequence, mask: Int32Array | undefined): void {
    if (mask && drafts.mask) drafts.mask.set(mask);
    else drafts.mask = mask?.slice();
  }

  /** Drafts that were not foreseen are drawn under the first row's mask, so they count only for as long as that mask holds. */
  private hasSameMask(sequence: Sequence): boolean {
    if (!sequence.constraint) return true;
    if (sequence.accepting > 0) return false;
    const used = sequence.drafts.mask;
    try {
      const mask = sequence.request.sampling.maskOf(sequence, this.scratchMask);
      if (!mask || !used) return mask === used;
      for (let at = 0; at < mask.length; at++) if (mask[at] !== used[at]) return false;
      return true;
    } catch {
      // The next step asks for this mask again, and fails the request.
      return false;
    }
  }
}
