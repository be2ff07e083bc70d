// How many drafts a step should carry: the number that gives the most tokens for its cost. Acceptance is measured. Cost
// is measured at the start, or else estimated from the weights that a step reads, so the scheduler needs no clock.
import type { ExpertTraffic } from '../../channel/ring.js';
import type { PassBytes } from '../../model/memory.js';
import type { StepTimes } from '../../worker/rank-types.js';
import type { SpeculationSettings } from './types.js';

/**
 * Times are in bytes of weights that could be read meanwhile. `ridgeRows` rows take as long to multiply and exchange
 * as their weights take to read. `layerBytes` stands for a layer's launches and exchanges, and `stepBytes` for the host.
 */
const DEVICES = {
  cuda: { ridgeRows: 32, layerBytes: 64e6, stepBytes: 0 },
  cpu: { ridgeRows: 6, layerBytes: 0.2e6, stepBytes: 2e6 },
} as const;

/** A byte from host memory takes as long as so many from the GPU's own. */
const MISS_COST = 33;
/** What is left of the miss rate after a report, which comes every few steps. */
const MISS_DECAY = 0.8;

/** What is assumed of first drafts before any is seen, and how many observations that counts as. */
const PRIOR_ACCEPTANCE = 0.8;
const PRIOR_WEIGHT = 2;

/** What is left of an observation after a step. As they fade, drafts that were given up are tried again. */
const DECAY = 0.99;

/** A further draft must gain this much, as the costs are rough. */
const MIN_GAIN = 1.02;

/** Past the last time, it follows the line from the first, since two neighbours' noise would grow. */
function interpolate(times: readonly StepTimes[], part: 'trunk' | 'draft', rows: number): number {
  const above = times.findIndex((time, at) => at > 0 && time.rows >= rows);
  const [low, high] = [times[Math.max(above - 1, 0)], times.at(above)] as [StepTimes, StepTimes];
  return Math.max(0, low[part] + ((high[part] - low[part]) * (rows - low.rows)) / (high.rows - low.rows));
}

export class DraftPolicy {
  /** By place, among drafts whose predecessors were accepted. */
  private readonly tried: Float64Array;
  private readonly accepted: Float64Array;
  private missRate: number;

  constructor(private readonly settings: SpeculationSettings) {
    this.tried = new Float64Array(settings.maxDrafts);
    this.accepted = new Float64Array(settings.maxDrafts);
    this.missRate = settings.offloadedShare ?? 0;
  }

  observeTraffic({ choices, misses }: ExpertTraffic): void {
    this.missRate = MISS_DECAY * this.missRate + ((1 - MISS_DECAY) * misses) / choices;
  }

  observe(place: number, accepted: boolean): void {
    (this.tried[place] as number)++;
    if (accepted) (this.accepted[place] as number)++;
  }

  /** Call once for each step that is planned. */
  forget(): void {
    for (let place = 0; place < this.tried.length; place++) {
      (this.tried[place] as number) *= DECAY;
      (this.accepted[place] as number) *= DECAY;
    }
  }

  /** Drafts for each of `sequences` sequences, where at most `room` fit. */
  depth(sequences: number, room: number): number {
    const { maxDrafts, maxSequences, adaptive } = this.settings;
    const limit = sequences > maxSequences ? 0 : Math.min(room, maxDrafts);
    if (!adaptive) return limit;
    const stepCost = (depth: number): number => this.stepCost(sequences, depth);
    let best = 0;
    let bestSpeed = 1 / stepCost(0);
    let rate = PRIOR_ACCEPTANCE;
    let reach = 1;
    let tokens = 1;
    for (let place = 0; place < limit; place++) {
      // A place that has seldom been reached is taken to be like the one before.
      rate = ((this.accepted[place] as number) + PRIOR_WEIGHT * rate) / ((this.tried[place] as number) + PRIOR_WEIGHT);
      reach *= rate;
      tokens += reach;
      const speed = tokens / stepCost(place + 1);
      if (speed < bestSpeed * MIN_GAIN) continue;
      best = place + 1;
      bestSpeed = speed;
    }
    return best;
  }

  private stepCost(sequences: number, depth: number): number {
    const { stepTimes, bytes, device } = this.settings;
    const rows = sequences * (1 + depth);
    if (stepTimes) return interpolate(stepTimes, 'trunk', rows) + depth * interpolate(stepTimes, 'draft', sequences);
    const trunk = this.costOf(bytes.trunk, rows) + this.costOfMisses(rows);
    return DEVICES[device].stepBytes + trunk + depth * this.costOf(bytes.draft, sequences);
  }

  /** Each absent expert that any row chooses crosses the link once. */
  private costOfMisses(rows: number): number {
    const { offloadedShare, bytes } = this.settings;
    if (!offloadedShare) return 0;
    const chance = Math.min(1, (bytes.expertShare * this.missRate) / offloadedShare);
    return (MISS_COST - 1) * bytes.trunk.experts * offloadedShare * (1 - (1 - chance) ** rows);
  }

  /** Rows share the experts that they have in common, so a large batch pays less for a further row. */
  private costOf({ layers, fixed, experts }: PassBytes, rows: number): number {
    const { ridgeRows, layerBytes } = DEVICES[this.settings.device];
    const { expertShare } = this.settings.bytes;
    const read = fixed + experts * (1 - (1 - expertShare) ** rows);
    return layers * layerBytes + read + (rows * (fixed + experts * expertShare)) / ridgeRows;
  }
}
