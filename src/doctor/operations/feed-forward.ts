// The ranks' outputs are summed and compared with whole experts. This is the costly reference: every output depends on
// all of `gate` and `up`, so only the rows of the step and of `down` can be sampled.
import type { FeedForward } from '../../addon/ops.js';
import type { Model } from '../../model/model.js';
import { planShard } from '../../model/shard-plan.js';
import { tensorOf } from '../../model/tensor-table.js';
import { locate } from '../plain/file.js';
import { joined, sum } from '../plain/formulas.js';
import { type Activated, type GatedUnit, matrixOf } from '../plain/gated.js';
import type { PlainMatrix } from '../plain/model.js';
import { blockSizes, type Estimate, excess, product } from '../tolerance.js';
import type { Check, Site } from './site.js';

const SAMPLED_COLUMNS = 64;

/** A row of GLM-5 takes 226 million. Past this many, a step gets two rows, and a sparse step, whose kernels are the same, none. */
const CHEAP_PRODUCTS = 20e6;

/** A dense layer, the shared expert or a routed one, as far as the input of `down`. */
interface Unit {
  readonly name: string;
  readonly down: PlainMatrix;
  readonly firstRow: number;
  /** Times the expert's weight. */
  readonly values: Float32Array;
  readonly spreads: Float32Array;
}

/** Each unit comes with its weight. */
async function activateAll(
  { context: { model, remote } }: Site<FeedForward>,
  units: readonly (GatedUnit & { readonly weight: number })[],
  input: Float32Array,
): Promise<Unit[]> {
  const runs = await remote.all('activatePlainly', units, input);
  return units.map((unit, index) => {
    const whole = (field: keyof Activated): Float32Array =>
      joined(runs.map((run) => (run[index] as Activated)[field])).map((value) => unit.weight * value);
    const [values, errors] = [whole('values'), whole('errors')];
    return {
      name: `${unit.at}ffn_down${unit.suffix}`,
      down: matrixOf(model, unit, 'down'),
      firstRow: unit.expert * input.length,
      values,
      spreads: blockSizes(values).map((size, i) => Math.hypot(size, errors[i] as number)),
    };
  });
}

/** With `slicesOf`, only those runs of each unit's width. */
function outputOf(units: readonly Unit[], column: number, slicesOf?: (unit: Unit) => [number, number][]): Estimate {
  const terms = units.flatMap((unit) => {
    const weights = unit.down.row(unit.firstRow + column);
    return (slicesOf?.(unit) ?? [[0, weights.length]]).map(([first, end]) =>
      product(weights.subarray(first, end), unit.values.subarray(first), unit.spreads.subarray(first)),
    );
  });
  return { value: sum(terms.map(({ value }) => value)), spread: Math.hypot(...terms.map(({ spread }) => spread)) };
}

/** The slices that the shard plan gives a rank. It is asked only once the sum is known to be wrong, to say whose part is. */
function slicesHeld(model: Model, rank: number, ranks: number): (unit: Unit) => [number, number][] {
  const { weights } = planShard(model, { rank, ranks });
  return ({ name, down, firstRow }) => {
    const share = weights.get(name);
    const corners = share?.source.spans.map(({ offset }) => locate(tensorOf(model.file, down.tensor), offset)) ?? [];
    return corners.filter(({ row }) => row === firstRow).map(({ col }) => [col, col + (share?.shape.cols ?? 0)]);
  };
}

const isRouted = ({ spec }: Site<FeedForward>): boolean => spec.ffn.kind === 'moe';

function rowsToCheck(site: Site<FeedForward>): readonly number[] {
  const { ffn } = site.spec;
  const width = ffn.kind === 'moe' ? ffn.used * ffn.intermediateSize + ffn.sharedSize : ffn.intermediateSize;
  if (2 * width * site.config.hiddenSize <= CHEAP_PRODUCTS) return site.rows;
  return site.context.step.sparse ? [] : site.rows.slice(0, 2);
}

async function unitsOf(site: Site<FeedForward>, row: number): Promise<Unit[]> {
  const { model } = site.context;
  const { at, first } = site;
  const [input] = (await site.read(first.rank, first.op.input, [row])) as [Float32Array];
  const always = { at, expert: 0, weight: 1 };
  if (!isRouted(site)) return activateAll(site, [{ ...always, suffix: '' }], input);
  const shared = model.has(`${at}ffn_down_shexp.weight`) ? [{ ...always, suffix: '_shexp' } as const] : [];
  const router = site.shares.find(({ op }) => op.routed);
  if (!router?.op.routed) {
    site.complain({ rank: undefined, what: 'the experts' }, 'no rank runs the routed experts');
    return [];
  }
  const [experts] = (await site.readInts(router.rank, router.op.routed.experts, [row])) as [Int32Array];
  const [weights] = (await site.read(router.rank, router.op.routed.weights, [row])) as [Float32Array];
  const routed = Array.from(
    experts,
    (expert, i) => ({ at, suffix: '_exps', expert, weight: weights[i] as number }) as const,
  );
  return activateAll(site, [...shared, ...routed], input);
}

export const checkFeedForward: Check<FeedForward> = async (site) => {
  await site.run();
  const { model, noise, factor, remote } = site.context;
  const subject = { what: 'the output of the feed-forward units' };
  for (const row of rowsToCheck(site)) {
    const units = await unitsOf(site, row);
    const outputs = (await site.each(({ rank, op }) => site.read(rank, op.output, [row]))).flat();
    const wrong = noise.sample(site.config.hiddenSize, SAMPLED_COLUMNS).filter((column) => {
      const [actual, due] = [sum(outputs.map((output) => output[column] as number)), outputOf(units, column)];
      site.expect({ rank: undefined, what: `the ranks' sum of ${subject.what}` }, [row, column], actual, due, factor);
      return excess(actual, due.value, factor * due.spread) > 1;
    });
    if (wrong.length === 0) continue;
    for (const [place, { rank }] of site.shares.entries()) {
      const held = slicesHeld(model.model, rank, remote.ranks.length);
      for (const column of wrong) {
        const actual = outputs[place]?.[column] as number;
        site.expect({ ...subject, rank }, [row, column], actual, outputOf(units, column, held), factor);
      }
    }
    return;
  }
  await site.survey(subject, (op) => op.output, { replicated: false });
};
