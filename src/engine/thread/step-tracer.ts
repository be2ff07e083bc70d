// The scheduler's part of a profile: it chooses the steps that are recorded, and times its own work on them.
import { STEPS_IN_FLIGHT } from '../../channel/ring.js';
import { type Slice, TracePart, traceClock } from '../../channel/trace-part.js';
import type { ProfilePlan } from '../types.js';

/** Steps in flight overlap, so they alternate between tracks of their own. */
const STEP_TRACKS = Array.from({ length: STEPS_IN_FLIGHT }, (_, slot) => `steps in flight ${slot + 1}`);

export class StepTracer {
  private readonly part: TracePart;
  private stepsToSkip: number;
  private stepsLeft: number;
  private recorded = 0;
  /** For each step in flight, oldest first: its slices so far, if it is recorded. */
  private readonly inFlight: (readonly Slice[] | undefined)[];

  constructor({ partsFolder, delaySteps, maxSteps }: ProfilePlan, stepsInFlight: number) {
    this.part = new TracePart(partsFolder, 1, 'scheduler', ['scheduler', ...STEP_TRACKS]);
    this.stepsToSkip = delaySteps;
    this.stepsLeft = maxSteps;
    this.inFlight = Array.from({ length: stepsInFlight }, () => undefined);
  }

  /** Every recorded step has ended, and there will be no more. */
  get isDone(): boolean {
    return this.stepsLeft === 0 && this.inFlight.every((slices) => slices === undefined);
  }

  stop(): void {
    this.stepsLeft = 0;
  }

  /** The workers have failed. */
  dropSteps(): void {
    this.inFlight.length = 0;
  }

  /** Gives the step's number in the profile, or 0. `args` describe it. */
  planned(start: number, args: object): number {
    if (this.stepsToSkip-- > 0 || this.stepsLeft === 0) {
      this.inFlight.push(undefined);
      return 0;
    }
    this.stepsLeft--;
    const [step, end] = [++this.recorded, traceClock()];
    this.inFlight.push([
      { name: `step ${step}`, track: STEP_TRACKS[step % STEPS_IN_FLIGHT] as string, start: end, end, args },
      { name: 'schedule', track: 'scheduler', start, end, args: { step } },
    ]);
    return step;
  }

  /** The oldest step's results came at `start`, and have been taken. */
  completed(start: number): void {
    const [step, schedule] = this.inFlight.shift() ?? [];
    if (!step || !schedule) return;
    const update = { ...schedule, name: 'update from results', start, end: traceClock() };
    this.part.append([schedule, { ...step, end: start }, update]);
  }
}
