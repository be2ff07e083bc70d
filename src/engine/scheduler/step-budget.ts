import { runWords, StepHeader } from '../../channel/layout.js';
import type { StepLimits } from '../../model/limits.js';

/** What the step that is being planned has used, and the words that it and its results may still grow by. */
export class StepBudget {
  rows = 0;
  outputs = 0;
  freeStepWords: number;
  freeResultWords: number;

  constructor(limits: StepLimits) {
    this.freeStepWords = limits.stepWords - StepHeader.size - limits.gatheredPages - runWords(limits);
    this.freeResultWords = limits.resultWords;
  }

  spend(rows: number, outputs: number, stepWords: number, resultWords: number): void {
    this.rows += rows;
    this.outputs += outputs;
    this.freeStepWords -= stepWords;
    this.freeResultWords -= resultWords;
  }
}
