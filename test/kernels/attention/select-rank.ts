import { type SelectCase, SelectProblem } from '../../support/attention/select-problem.js';
import { addon, openCpu, openCuda, using } from '../../support/kernels.js';
import type { RankContext } from '../../support/ranks.js';

export interface SelectJob {
  readonly backend: 'cpu' | 'cuda';
  readonly shapes: readonly SelectCase[];
}

/** Each rank's queries are its own, so a row's selection shows which rank scored it. */
export function problemOf(shape: SelectCase, rank: number): SelectProblem {
  const problem = new SelectProblem(shape);
  problem.queries.copyWithin(0, rank);
  return problem;
}

export function selectOnRank({ team, rank }: RankContext, { backend, shapes }: SelectJob): number[][][] {
  const device =
    backend === 'cpu' ? openCpu({ team, threads: 2 }) : openCuda({ team, ordinal: rank % addon.listGpus().length });
  return using(device, () => shapes.map((shape) => problemOf(shape, rank).run(device)));
}
