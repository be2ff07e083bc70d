import { type IndexerCase, IndexerProblem } from '../../support/attention/indexer-problem.js';
import { addon, openCpu, openCuda, using } from '../../support/kernels.js';
import type { RankContext } from '../../support/ranks.js';

export interface IndexerJob {
  readonly backend: 'cpu' | 'cuda';
  readonly shapes: readonly IndexerCase[];
}

/** Each rank's queries are its own, so a row's selection shows which rank scored it. */
export function problemOf(shape: IndexerCase, rank: number): IndexerProblem {
  const problem = new IndexerProblem(shape);
  problem.queries.copyWithin(0, rank);
  return problem;
}

export function selectOnRank({ tpGroup, rank }: RankContext, { backend, shapes }: IndexerJob): number[][][] {
  const device =
    backend === 'cpu'
      ? openCpu({ tpGroup, threads: 2 })
      : openCuda({ tpGroup, ordinal: rank % addon.listGpus().length });
  return using(device, () => shapes.map((shape) => problemOf(shape, rank).run(device)));
}
