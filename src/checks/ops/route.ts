import type { Route } from '../../addon/ops.js';
import { indices, largest, sigmoid, softmax, sum, topK } from '../formulas.js';
import { blockSizes, dotProduct, SINGLE } from '../tolerance.js';
import type { Expected, OpCheck, SmokeCase } from '../types.js';

const EXPERTS = 16;
/** Enough for split-K on a GPU. */
const HIDDEN = 256;

type Rule = Pick<Route, 'gate' | 'groups' | 'groupsUsed'>;

/** The best `used` of `scores`. Each may be off by `slack`, so other choices may be right too. */
export function chooseExperts(scores: number[], used: number, slack: number, rule: Rule): Expected {
  const { gate, groups, groupsUsed } = rule;
  const groupOf = (expert: number): number => Math.floor((expert * groups) / scores.length);
  const groupScores = indices(groups).map((group) => {
    const descending = scores.filter((_, expert) => groupOf(expert) === group).sort((a, b) => b - a);
    return sum(descending.slice(0, gate === 'sigmoid' ? 2 : 1));
  });
  const objection = (actual: Int32Array): string | undefined => {
    const [chosen, is] = [[...actual], `is ${actual.join(', ')}, but`];
    if (new Set(chosen).size !== used || chosen.some((expert) => scores[expert] === undefined))
      return `${is} they are not ${used} distinct experts`;
    const [lastIn = 0, firstOut = -Infinity] = groupScores.toSorted((a, b) => b - a).slice(groupsUsed - 1);
    const chosenGroups = [...new Set(chosen.map(groupOf))];
    if (
      chosenGroups.length > groupsUsed ||
      chosenGroups.some((group) => (groupScores[group] as number) < lastIn - 4 * slack)
    )
      return `${is} they are not all from the best ${groupsUsed} groups`;
    const isOpen = groupScores.map((score, group) => chosenGroups.includes(group) || score > firstOut + 4 * slack);
    const worst = Math.min(...chosen.map((expert) => scores[expert] as number));
    const better = scores.findIndex(
      (score, id) => !chosen.includes(id) && isOpen[groupOf(id)] && score > worst + 2 * slack,
    );
    if (better < 0) return undefined;
    return `${is} expert ${better} scores ${scores[better]?.toPrecision(6)} and one of them ${worst.toPrecision(6)}`;
  };
  const open = topK(groupScores, groupsUsed);
  const eligible = scores.map((score, expert) => (open.includes(groupOf(expert)) ? score : -Infinity));
  return { values: topK(eligible, used), objection };
}

export const route: OpCheck<'route'> = {
  cases(op) {
    const [groups, groupsUsed] = op.groups > 1 ? [4, 2] : [1, 1];
    const build: SmokeCase['build'] = (data) => {
      const weight = data.random('f32', HIDDEN, EXPERTS, HIDDEN ** -0.5);
      const bias = op.bias && data.random('f32', EXPERTS, 1, 0.1);
      const [experts, weights] = [data.output('i32', 3), data.output('f32', 3)];
      return data.like(op, { weight, bias, groups, groupsUsed, experts, weights }, HIDDEN);
    };
    return [{ long: 'prefill', build }];
  },

  reference(op, context) {
    const gated = (row: number): { probs: number[]; error: number } => {
      const [input, sizes] = [context.floats(op.input, row), blockSizes(context.floats(op.input, row))];
      const logits = indices(op.weight.rows).map((expert) =>
        dotProduct(context.floats(op.weight, expert), input, sizes),
      );
      const values = logits.map(({ value }) => value);
      // Under either gate, a probability moves by at most twice its own size times the largest error of a logit.
      const error = SINGLE * (1 + 2 * largest(logits.map(({ spread }) => spread)));
      return { probs: op.gate === 'sigmoid' ? values.map(sigmoid) : softmax(values), error };
    };
    const experts = (row: number): Expected => {
      if (!context.row(op.rows, row)) return { values: new Int32Array(op.experts.width).fill(-1) };
      const { probs, error } = gated(row);
      const scores = probs.map((prob, expert) => prob + ((op.bias && context.floats(op.bias)[expert]) ?? 0));
      const slack = error * largest(probs) + 2 ** -23 * largest(scores.map(Math.abs));
      return chooseExperts(scores, op.experts.width, slack, op);
    };
    // Of the experts that the device chose, since a near-tie may have fallen either way.
    const weights = (row: number): Expected => {
      const { probs, error } = gated(row);
      const chosen = Array.from(context.ints(op.experts, row), (expert) => probs[expert] ?? 0);
      const values = chosen.map((prob) => (op.scale * prob) / (op.normalize ? sum(chosen) + 1e-20 : 1));
      return { values, allowed: () => values.map((value) => error * Math.abs(value) + SINGLE * 1e-20) };
    };
    return [
      { what: 'the choice of experts', buffer: op.experts, weight: op.weight, replicated: true, expected: experts },
      { what: "the experts' weights", buffer: op.weights, weight: op.weight, replicated: true, expected: weights },
    ];
  },
};
