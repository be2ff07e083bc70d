// Stage 3: loads the model as a server does, and has every rank read its weights back.

import { sum } from '../checks/formulas.js';
import { describeCloseness } from '../checks/tolerance.js';
import { inUnits } from '../units.js';
import type { RankSummary } from '../worker/rank-types.js';
import { faultOnRanks, layerOf, type Outcome } from './findings.js';
import type { RemoteRanks } from './remote-ranks.js';

export async function checkWeights(remote: RemoteRanks, summaries: readonly RankSummary[]): Promise<Outcome> {
  const reports = await remote.all('checkWeights');
  const faults = reports.flatMap(({ fault }, rank) => (fault ? { ...fault, rank } : []));
  const [first] = faults.toSorted((a, b) => a.order - b.order);
  const facts = [`${inUnits(sum(summaries.map(({ memory }) => memory.weights)))} loaded`];
  if (!first) {
    const [weights, rows] = [sum(reports.map((each) => each.weights)), sum(reports.map((each) => each.rows))];
    const closeness = describeCloseness(Math.max(...reports.map(({ worstExcess }) => worstExcess)));
    return { facts: [...facts, `${rows} rows of ${weights} shares of weights read back; ${closeness}`], findings: [] };
  }
  const { order, ...fault } = first;
  const ranks = faults.filter((other) => other.order === order).map(({ rank }) => rank);
  return { facts, findings: [{ ...faultOnRanks(ranks, reports.length), ...fault, layer: layerOf(fault.tensor) }] };
}
