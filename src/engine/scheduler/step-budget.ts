import { StepHeader } from '../../channel/layout.js';
import type { StepCapacity } from '../../channel/step-writer.js';

/** What the step that is being planned has used, and the words that it and its results may still grow by. */
export class StepBudget {
  rows = 0;
  outputs = 0;
  freeStepWords: number;
  freeResultWords: number;

  constructor({ stepWords, resultWords, gatheredPages = 0 }: StepCapacity) {
    this.freeStepWords = stepWords - StepHeader.size - gatheredPages;
    this.freeResultWords = resultWords;
  }

  spend(rows: number, outputs: number, stepWords: number, resultWords: number): void {
    this.rows += rows;
    this.outputs += outputs;
    this.freeStepWords -= stepWords;
    this.freeResultWords -= resultWords;
  }
}
