// Which experts should be on the GPU: in each layer, those chosen most of late. It goes by steps and not by a clock, so
// ranks that hold the same experts swap at the same step, and their pauses coincide.
import type { ExpertLayer } from '../addon/types.js';
import type { ExpertTraffic } from '../channel/ring.js';
import { equalExperts } from '../model/expert-offload.js';

/** The counts are read once in so many steps. */
const PERIOD = 8;
const HALF_LIFE_STEPS = 400;
const DECAY = 0.5 ** (PERIOD / HALF_LIFE_STEPS);

/** Two experts change places only if their scores differ by so many standard deviations of chance. */
const CONFIDENCE = 2;

/** A swap holds a step up as long as a miss does. Each step may have one, and one more for every eight misses. */
const [MISSES_PER_SWAP, MAX_SWAPS_PER_STEP] = [8, 16];

/** The device's side, as `Device.pollExpertCounts` and `Device.swapExperts`. */
export interface ExpertPlaces {
  poll(counts: Uint32Array): void;
  swap(pairs: Int32Array): void;
}

/** Experts that can change places with each other. */
interface Pool {
  readonly resident: number[];
  readonly absent: number[];
}

interface Swap {
  readonly pool: Pool;
  /** In both of its lists. */
  readonly place: number;
  readonly gain: number;
}

export class Residency {
  private readonly pools: Pool[] = [];
  private readonly scores: Float32Array;
  private counts: Uint32Array;
  private earlier: Uint32Array;
  private traffic = { choices: 0, misses: 0, swaps: 0 };
  /** The pairs that this period has yet to swap, the best first. */
  private pairs: number[] = [];
  private steps = 0;

  constructor(
    private readonly places: ExpertPlaces,
    layers: readonly Pick<ExpertLayer, 'firstUnit' | 'inHost'>[],
  ) {
    let first = 0;
    for (const { firstUnit, inHost } of layers) {
      const absent = new Set(inHost);
      for (const experts of equalExperts(firstUnit).values()) {
        const those = (isAbsent: boolean): number[] =>
          experts.filter((expert) => absent.has(expert) === isAbsent).map((expert) => first + expert);
        const pool = { resident: those(false), absent: those(true) };
        if (pool.resident.length > 0 && pool.absent.length > 0) this.pools.push(pool);
      }
      first += firstUnit.length - 1;
    }
    this.scores = new Float32Array(first);
    [this.counts, this.earlier] = [new Uint32Array(2 * first), new Uint32Array(2 * first)];
    // What the tuning chose is no traffic, and a poll gives what the one before it saw.
    places.poll(this.counts);
    places.poll(this.counts);
  }

  beforeStep(): void {
    const phase = this.steps++ % PERIOD;
    if (phase === 0) this.plan();
    const count = Math.ceil(this.pairs.length / 2 / (PERIOD - phase));
    if (count > 0) this.places.swap(Int32Array.from(this.pairs.splice(0, 2 * count)));
    this.traffic.swaps += count;
  }

  takeTraffic(): ExpertTraffic {
    const { traffic } = this;
    this.traffic = { choices: 0, misses: 0, swaps: 0 };
    return traffic;
  }

  private plan(): void {
    const misses = this.readCounts();
    const budget = Math.min(PERIOD + Math.floor(misses / MISSES_PER_SWAP), PERIOD * MAX_SWAPS_PER_STEP);
    const swaps = this.pools.flatMap((pool) => this.swapsIn(pool)).sort((a, b) => b.gain - a.gain);
    for (const { pool, place } of swaps.slice(0, budget)) {
      const [entering, leaving] = [pool.absent[place] as number, pool.resident[place] as number];
      [pool.absent[place], pool.resident[place]] = [leaving, entering];
      this.pairs.push(entering, leaving);
    }
  }

  /** Gives the period's misses. */
  private readCounts(): number {
    [this.counts, this.earlier] = [this.earlier, this.counts];
    const { counts, earlier, scores } = this;
    this.places.poll(counts);
    let [choices, misses] = [0, 0];
    for (let expert = 0; expert < scores.length; expert++) {
      const hit = ((counts[2 * expert] as number) - (earlier[2 * expert] as number)) >>> 0;
      const missed = ((counts[2 * expert + 1] as number) - (earlier[2 * expert + 1] as number)) >>> 0;
      scores[expert] = (scores[expert] as number) * DECAY + hit + missed;
      choices += hit + missed;
      misses += missed;
    }
    this.traffic.choices += choices;
    this.traffic.misses += misses;
    return misses;
  }

  private swapsIn(pool: Pool): Swap[] {
    const scoreOf = (expert: number): number => this.scores[expert] as number;
    // A count that decays has half of its value as its variance.
    const gainOf = (entering: number, leaving: number): number =>
      entering - leaving > CONFIDENCE * Math.sqrt((entering + leaving) / 2) ? entering - leaving : 0;
    const best = pool.absent.reduce((most, expert) => Math.max(most, scoreOf(expert)), 0);
    const worst = pool.resident.reduce((least, expert) => Math.min(least, scoreOf(expert)), Infinity);
    if (gainOf(best, worst) === 0) return [];
    pool.absent.sort((a, b) => scoreOf(b) - scoreOf(a));
    pool.resident.sort((a, b) => scoreOf(a) - scoreOf(b));
    return pool.absent.slice(0, pool.resident.length).flatMap((expert, place) => {
      const gain = gainOf(scoreOf(expert), scoreOf(pool.resident[place] as number));
      return gain > 0 ? { pool, place, gain } : [];
    });
  }
}
