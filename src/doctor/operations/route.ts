// A choice of experts is right if rounding could have led to it. The weights are then checked for the experts chosen.
import type { Route } from '../../addon/ops.js';
import type { MoeSpec } from '../../model/layers/moe.js';
import { sigmoid, softmax, sum } from '../plain/formulas.js';
import { blockSizes, type Estimate, product, SINGLE } from '../tolerance.js';
import type { Check } from './site.js';

const descending = (values: readonly number[]): number[] => values.toSorted((a, b) => b - a);

/** Why `chosen` cannot be the best of `scores`, each of which may be off by `slack`. */
export function objectionTo(
  chosen: readonly number[],
  scores: readonly number[],
  slack: number,
  { count, used, groups, groupsUsed, gate }: Pick<MoeSpec, 'count' | 'used' | 'groups' | 'groupsUsed' | 'gate'>,
): string | undefined {
  if (new Set(chosen).size !== used || chosen.some((expert) => expert < 0 || expert >= count))
    return `they are not ${used} distinct experts`;
  const size = count / groups;
  const groupScores = Array.from({ length: groups }, (_, group) =>
    sum(descending(scores.slice(group * size, (group + 1) * size)).slice(0, gate === 'sigmoid' ? 2 : 1)),
  );
  const [lastIn = 0, firstOut = Number.NEGATIVE_INFINITY] = descending(groupScores).slice(groupsUsed - 1);
  const groupOf = (expert: number): number => Math.floor(expert / size);
  const groupScore = (expert: number): number => groupScores[groupOf(expert)] as number;
  const drawnFrom = new Set(chosen.map(groupOf));
  if (drawnFrom.size > groupsUsed || chosen.some((expert) => groupScore(expert) < lastIn - 4 * slack))
    return `they are not all from the best ${groupsUsed} groups`;

  const isOpen = (expert: number): boolean =>
    drawnFrom.has(groupOf(expert)) || groupScore(expert) > firstOut + 4 * slack;
  const worst = Math.min(...chosen.map((expert) => scores[expert] as number));
  const better = scores.findIndex(
    (score, expert) => !chosen.includes(expert) && isOpen(expert) && score > worst + 2 * slack,
  );
  if (better < 0) return undefined;
  return `expert ${better} scores ${scores[better]?.toPrecision(6)} and one of them only ${worst.toPrecision(6)}`;
}

export const checkRoute: Check<Route> = async (site) => {
  await site.run();
  const { model } = site.context;
  const { first, at } = site;
  const experts = site.spec.ffn as MoeSpec;
  const router = model.matrix(`${at}ffn_gate_inp`);
  const subject = { what: "the experts' weights", tensor: router.tensor };
  const routerRows = router.run(0, router.rows);
  const bias = model.has(`${at}exp_probs_b.bias`) ? model.vector(`${at}exp_probs_b.bias`) : undefined;
  const choices = await site.each(({ rank, op }) => site.readInts(rank, op.experts));
  const weights = await site.each(({ rank, op }) => site.read(rank, op.weights));

  for (const [index, input] of (await site.read(first.rank, first.op.input)).entries()) {
    const row = site.rows[index] as number;
    const sizes = blockSizes(input);
    const logits = routerRows.map((weightRow) => product(weightRow, input, sizes));
    const values = logits.map(({ value }) => value);
    const odds = experts.gate === 'sigmoid' ? values.map(sigmoid) : softmax(values);
    const scores = odds.map((odd, expert) => odd + (bias?.[expert] ?? 0));
    // Under either gate, a probability moves by at most twice its own size times the largest error of a logit.
    const doubt = 1 + 2 * Math.max(...logits.map(({ spread }) => spread));
    const slack = SINGLE * doubt * Math.max(...odds) + 2 ** -23 * Math.max(...scores.map(Math.abs));
    for (const [place, { rank }] of site.shares.entries()) {
      const chosen = Array.from(choices[place]?.[index] ?? []);
      const objection = objectionTo(chosen, scores, slack, experts);
      if (objection)
        site.complain({ ...subject, rank }, `row ${row} goes to experts ${chosen.join(', ')}, but ${objection}`);
      const total = experts.normalize ? sum(chosen.map((expert) => odds[expert] as number)) + 1e-20 : 1;
      for (const [column, expert] of objection ? [] : chosen.entries()) {
        const value = (experts.scale * (odds[expert] as number)) / total;
        const due: Estimate = { value, spread: doubt * Math.abs(value) + 1e-20 };
        site.expect({ ...subject, rank }, [row, column], weights[place]?.[index]?.[column] as number, due, SINGLE);
      }
    }
  }
  await site.survey({ ...subject, what: 'the choice of experts' }, (op) => op.experts, { replicated: true });
  await site.survey(subject, (op) => op.weights, { replicated: true });
};
