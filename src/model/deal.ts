// Dealing things out among any number of ranks.

export interface Range {
  readonly first: number;
  readonly count: number;
}

export interface Seat {
  readonly rank: number;
  readonly ranks: number;
}

/**
 * A rank's consecutive share of `total` things. What is left over goes one each to the ranks in turn, starting where
 * the deal before it stopped, so that `round` 0, 1, 2 and on come out even together.
 */
export function deal(total: number, { rank, ranks }: Seat, round: number = 0): Range {
  const each = Math.floor(total / ranks);
  const over = total % ranks;
  const place = (rank + ranks - ((round * over) % ranks)) % ranks;
  return { first: place * each + Math.min(place, over), count: each + (place < over ? 1 : 0) };
}

/** As `deal`, in whole runs of `grain`. */
export function dealInRuns(total: number, grain: number, seat: Seat, round: number = 0): Range {
  const { first, count } = deal(total / grain, seat, round);
  return { first: first * grain, count: count * grain };
}
