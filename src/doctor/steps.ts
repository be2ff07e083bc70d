// The steps that the doctor runs: one sequence, through each kind of kernel that serving uses.
import type { Extent } from '../addon/types.js';
import { PENDING_STATE, SAMPLE } from '../channel/layout.js';
import { defaultOutput, type RunState, StepWriter } from '../channel/step-writer.js';
import { indices } from '../checks/formulas.js';
import type { StepLimits } from '../model/limits.js';

/** Enough rows for the prefill kernels, which start at 16. */
const SPARSE_ROWS = 20;

/** A third of the keys are then left out, so attention to all of them is far from right. */
const HISTORY_PER_SELECTED_KEY = 1.5;

const REPORTED_TOKENS = 4;

export interface TestStep {
  readonly name: string;
  readonly tokens: readonly number[];
  readonly firstPosition: number;
  /** Each gives the prompt logprob of the text's next token, or samples one. */
  readonly outputs: readonly { readonly row: number; readonly target: number }[];
  /** Whether it follows synthetic keys rather than the text. */
  readonly sparse: boolean;
  readonly gathered?: Extent['gathered'];
  /** For a model with recurrent state, where it does not simply commit all of its rows. */
  readonly state?: RunState;
}

export const extentOf = ({ tokens, firstPosition, outputs, gathered }: TestStep): Extent => ({
  rows: tokens.length,
  outputs: outputs.length,
  longest: firstPosition + tokens.length,
  gathered,
});

export class Script {
  readonly steps: readonly TestStep[];
  /** The cache's rows that the sequence's pages cover. */
  readonly slots: number;
  /** Positions up to `textLength` hold real keys, and from there up to `historyEnd` synthetic ones. */
  readonly textLength: number;
  readonly historyEnd: number;

  constructor(
    text: readonly number[],
    private readonly limits: StepLimits,
    cachePages: number,
    topK: number | undefined,
    poolSize: number = 1,
  ) {
    const capacity = Math.min(limits.length, cachePages * limits.pageSize);
    const prompt = text.slice(0, capacity);
    const more = Array.from({ length: SPARSE_ROWS + 1 }, (_, index) => text[index % text.length] as number);
    const room = capacity - more.length;
    const least = Math.max(prompt.length, Math.ceil(HISTORY_PER_SELECTED_KEY * (topK ?? 0)));
    // The last token ends a pool.
    const wanted = Math.ceil((least + more.length) / poolSize) * poolSize - more.length;
    const sparse = topK !== undefined && capacity > topK && room >= prompt.length;
    this.textLength = prompt.length;
    this.historyEnd = sparse ? Math.min(wanted, room) : prompt.length;
    this.slots = Math.ceil((this.historyEnd + (sparse ? more.length : 0)) / limits.pageSize) * limits.pageSize;
    this.steps = [...this.stepsOver(prompt, 0, false), ...(sparse ? this.stepsOver(more, this.historyEnd, true) : [])];
  }

  /** Pages run backwards, so that a kernel which takes a position for a slot is wrong. */
  slotOf(position: number): number {
    const { pageSize } = this.limits;
    return this.slots - pageSize * (1 + Math.floor(position / pageSize)) + (position % pageSize);
  }

  slotsOf(first: number, end: number): number[] {
    return Array.from({ length: end - first }, (_, index) => this.slotOf(first + index));
  }

  encode({ tokens, firstPosition, outputs, gathered, state }: TestStep): Int32Array {
    const { limits } = this;
    const writer = new StepWriter(limits);
    for (const [row, token] of tokens.entries()) writer.addRow(token, firstPosition + row, 0);
    if (state) writer.setRunState(state);
    for (let page = 0; page * limits.pageSize < this.slots; page++)
      writer.addPage(0, page, this.slotOf(page * limits.pageSize) / limits.pageSize);
    for (const { row, target } of outputs)
      writer.addOutput(row, { ...defaultOutput(), target, topCount: REPORTED_TOKENS });
    if (gathered) writer.gather(indices(gathered.pages), gathered.from);
    const words = new Int32Array(limits.stepWords);
    return words.slice(0, writer.finish(words));
  }

  /** All tokens but the last as prefill, and that one as decoding. With recurrent state, a wrong draft of it comes first. */
  private stepsOver(tokens: readonly number[], start: number, sparse: boolean): TestStep[] {
    const { rows, outputs: maxOutputs, dcp, pageSize, recurrent } = this.limits;
    const last = tokens.length - 1;
    const prefilled = recurrent && last > 1 && rows > 1 ? last - 1 : last;
    const step = (kind: string, first: number, end: number, outputs: TestStep['outputs']): TestStep => ({
      name: sparse ? `sparse ${kind}` : kind,
      tokens: tokens.slice(first, end),
      firstPosition: start + first,
      outputs,
      sparse,
      gathered: dcp > 1 && kind === 'prefill' ? { pages: this.slots / pageSize, from: 0 } : undefined,
    });
    const steps: TestStep[] = [];
    for (let first = 0; first < prefilled; first += rows) {
      const end = Math.min(prefilled, first + rows);
      const targets = tokens.slice(first + 1, end + 1).map((target, row) => ({ row, target }));
      // A step with an output for every row would be taken for decoding.
      const count = Math.min(sparse ? 1 : maxOutputs, Math.max(1, targets.length - 1));
      steps.push(step('prefill', first, end, targets.slice(-count)));
    }
    const decode = step('decode', last, last + 1, [{ row: 0, target: SAMPLE }]);
    if (prefilled === last) return [...steps, decode];
    const [accepted, due] = tokens.slice(prefilled) as [number, number];
    const outputs = [
      { row: 0, target: due },
      { row: 1, target: SAMPLE },
    ];
    // Neither row is committed, so the step that follows has to replay the first.
    const drafts = {
      ...step('rejected draft', prefilled, last + 1, outputs),
      tokens: [accepted, due === 0 ? 1 : due - 1],
      state: { source: PENDING_STATE, committedRows: 0, snapshots: [] },
    };
    return [...steps, drafts, { ...decode, state: { ...drafts.state, committedRows: 1 } }];
  }
}
