// Partitions a dimension among any number of ranks.

export interface Range {
  readonly first: number;
  readonly count: number;
}

/** One of `ranks` tensor-parallel ranks. */
export interface TpRank {
  readonly rank: number;
  readonly ranks: number;
}

/**
 * A rank's consecutive part of `total`. The remainder goes one each to the ranks in turn, starting where that of the
 * round before stopped, so that rounds 0, 1, 2 and on come out even together.
 */
export function partition(total: number, { rank, ranks }: TpRank, round: number = 0): Range {
  const each = Math.floor(total / ranks);
  const remainder = total % ranks;
  const place = (rank + ranks - ((round * remainder) % ranks)) % ranks;
  return { first: place * each + Math.min(place, remainder), count: each + (place < remainder ? 1 : 0) };
}
