// A step as the scheduler plans it, as vLLM's `SchedulerOutput`, and its encoding.
import { StepHeader, StepOutput } from './layout.js';
import { defaultOutput, type OutputSettings, type RunState, type Seed, type StepWriter } from './step-writer.js';

/** One sequence's rows in a step. Its outputs are its prompt logprobs, then its sample, then one for each draft. */
export interface SequencePlan {
  readonly request: number;
  readonly sample: number;
  readonly tableRow: number;
  /** New entries of its page table, from the index `firstPage` on. */
  readonly firstPage: number;
  readonly pages: readonly number[];
  /** Of its first row. */
  readonly position: number;
  /** One for each row. A token that the host has not seen is `LAST_SAMPLED` or `CARRIED`. */
  readonly tokens: ArrayLike<number>;
  /** The token after those, or 0 where that is not known. */
  readonly nextToken: number;
  /** The rows that report the logprob of the token after them. */
  readonly promptLogprobs: { readonly position: number; readonly count: number; readonly topCount: number } | undefined;
  /** Absent in the middle of a prompt. */
  readonly sampling: Readonly<OutputSettings> | undefined;
  readonly seed: Seed;
  /** Above 0 where its samples' masks come from a constraint, as `StepMask`s of this size, in place of `sampling`'s. */
  readonly maskWords: number;
  /** Rows after `tokens` that verify drafts. Those that a lookup cannot fill become padding. */
  readonly drafts: readonly number[];
  /** How many drafts the step makes for it. */
  readonly newDrafts: number;
  /** For a model with recurrent state. */
  readonly state?: RunState | undefined;
}

export interface StepPlan {
  readonly sequences: readonly SequencePlan[];
  readonly rows: number;
  readonly outputs: number;
  /** The pages of a sharded cache that hold all the keys of the rows from `from` on. */
  readonly gathered?: { readonly pages: ReadonlySet<number>; readonly from: number } | undefined;
}

/** A constraint's mask. It may come after its step, whose forward pass runs meanwhile. An output with none is unconstrained. */
export interface StepMask {
  readonly output: number;
  readonly mask: Int32Array;
}

export function outputsOf({ promptLogprobs, sampling, drafts }: SequencePlan): number {
  return (promptLogprobs?.count ?? 0) + (sampling ? 1 + drafts.length : 0);
}

/** Lays the step out at the start of `step`, with room for its masks, and returns its size in words. */
export function encodePlan({ sequences, gathered }: StepPlan, writer: StepWriter, step: Int32Array): number {
  for (const sequence of sequences) {
    encodeSequence(sequence, writer);
    if (sequence.state) writer.setRunState(sequence.state);
  }
  if (gathered) writer.gather(gathered.pages, gathered.from);
  return writer.finish(step);
}

function tokenAfter({ tokens, nextToken }: SequencePlan, at: number): number {
  return at + 1 < tokens.length ? (tokens[at + 1] as number) : nextToken;
}

function encodeSequence(plan: SequencePlan, writer: StepWriter): void {
  const { tableRow, pages, position, tokens, promptLogprobs, sampling, seed, maskWords, drafts } = plan;
  for (let at = 0; at < pages.length; at++) writer.addPage(tableRow, plan.firstPage + at, pages[at] as number);
  const firstRow = writer.rowCount;
  for (let at = 0; at < tokens.length; at++)
    writer.addRow(tokens[at] as number, position + at, tableRow, tokenAfter(plan, at));
  if (promptLogprobs) {
    const output = { ...defaultOutput(), topCount: promptLogprobs.topCount };
    for (let at = promptLogprobs.position - position, left = promptLogprobs.count; left > 0; at++, left--) {
      output.target = tokenAfter(plan, at);
      writer.addOutput(firstRow + at, output);
    }
  }
  if (!sampling) return;
  writer.addOutput(writer.rowCount - 1, sampling, seed, maskWords);
  for (let at = 0; at < drafts.length; at++) {
    const row = writer.addRow(drafts[at] as number, position + tokens.length + at, tableRow);
    writer.addOutput(row, sampling, seed, maskWords);
  }
  if (plan.newDrafts > 0) writer.addDraft(drafts.length, plan.newDrafts, maskWords === 0);
}

/** Puts masks in the room at the end of an encoded step. It changes no word that the forward pass reads. */
export function encodeMasks(masks: readonly StepMask[], step: Int32Array): void {
  let at = step[StepHeader.words] as number;
  for (const { output, mask } of masks) {
    at -= mask.length;
    step.set(mask, at);
    step[(step[StepHeader.outputsAt] as number) + output * StepOutput.size + StepOutput.maskAt] = at;
  }
}
