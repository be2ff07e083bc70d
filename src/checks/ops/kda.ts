import type { Kda } from '../../addon/ops.js';
import type { DeviceBuffer } from '../../addon/types.js';
import { OWN_STATE, PENDING_STATE, Run } from '../../channel/layout.js';
import type { CheckContext } from '../context.js';
import { DeltaRule, type KdaInputs } from '../delta-rule.js';
import { indices, joined, largest, sigmoid, splitRows, sum } from '../formulas.js';
import { type RunFields, readRuns, runWordsOf, snapshotsOf } from '../runs.js';
import type { SmokeData } from '../smoke-data.js';
import { blockSizes, HALF } from '../tolerance.js';
import type { Expected, OpCheck, Output, SmokeCase } from '../types.js';

const PENDING_POSITIONS = 4;
/** A head's reference takes 50,000 multiply-adds a position, so a long run has only a few checked. */
const HEAD_POSITIONS = 256;

/**
 * The first row replays two positions, and leaves its own pending. The others start from a snapshot and take another,
 * and their last is left pending too. A GPU takes more than 32 of them in chunks.
 */
function smokeRuns({ rows, shape }: SmokeData): RunFields[] {
  const [{ position: decoded = 0 } = {}, count] = [rows[0], rows.length - 1];
  const decoding = { firstRow: 0, rowCount: 1, sequence: 1, position: decoded, from: decoded - 2, commit: decoded };
  const { promptFrom: position } = shape;
  const prompt = { firstRow: 1, rowCount: count, sequence: 0, position, from: position, commit: position + count - 1 };
  return [
    { ...decoding, source: PENDING_STATE, snapshotCount: 0, snapshotsAt: 0 },
    { ...prompt, source: 1, snapshotCount: 1, snapshotsAt: 0 },
  ];
}

interface HeadResult {
  readonly outputs: { outputs: number[]; spreads: number[] }[];
  /** By position: at the commit, and at each snapshot. */
  readonly states: Map<number, Float32Array>;
}

function runHead(op: Kda, context: CheckContext, run: RunFields, head: number): HeadResult {
  const [dim, heads, own] = [op.norm.width, op.beta.width, op.firstHead + head];
  const partOf = (values: Float32Array, index: number, count: number): Float32Array =>
    splitRows(values, values.length / count)[index] as Float32Array;
  const weights = {
    convolutions: op.convolutions.map(({ taps }) => indices(dim).map((at) => context.floats(taps, own * dim + at))),
    forgetBias: partOf(context.floats(op.forgetBias), own, op.rates.width),
    rate: context.floats(op.rates)[own] as number,
    gateBound: op.gateBound,
  };
  const source =
    run.source > OWN_STATE
      ? context.floats(op.snapshots as DeviceBuffer, run.source)
      : context.floats(op.state, run.sequence);
  const rule = new DeltaRule(weights, run.from > 0 ? partOf(source, head, heads) : undefined);
  const ring = splitRows(partOf(context.floats(op.pending, run.sequence), head, heads), 4 * (dim + 1));
  const inputsAt = (position: number): KdaInputs => {
    const row = run.firstRow + position - run.position;
    const kept = ring[position % ring.length] as Float32Array;
    const isKept = position < run.position;
    const lines = isKept
      ? splitRows(kept.subarray(0, 4 * dim), dim)
      : [op.queries, op.keys, op.values, op.forget].map((buffer) => partOf(context.floats(buffer, row), head, heads));
    const beta = isKept ? kept[4 * dim] : context.floats(op.beta, row)[head];
    return { convolved: lines.slice(0, 3), forget: lines[3] as Float32Array, beta: beta as number };
  };
  const wanted = new Set([run.commit, ...snapshotsOf(context.ints(op.step), run).keys()]);
  const result: HeadResult = { outputs: [], states: new Map(run.from === run.commit ? [[run.from, rule.state]] : []) };
  for (let position = run.from; position < run.position + run.rowCount; position++) {
    const output = rule.advance(inputsAt(position));
    if (position >= run.position) result.outputs.push(output);
    if (wanted.has(position + 1) && position < run.commit) result.states.set(position + 1, rule.state);
  }
  return result;
}

/** The sequence's ring, with the inputs of the rows that the run does not commit. */
function pendingAfter(op: Kda, context: CheckContext, run: RunFields): Float32Array {
  const [dim, heads] = [op.norm.width, op.beta.width];
  const values = context.floats(op.pending, run.sequence).slice();
  for (const [head, ring] of splitRows(values, values.length / heads).entries()) {
    const places = splitRows(ring, 4 * (dim + 1));
    for (let position = Math.max(run.commit, run.position); position < run.position + run.rowCount; position++) {
      const row = run.firstRow + position - run.position;
      const lines = [op.queries, op.keys, op.values, op.forget].map((buffer) =>
        context.floats(buffer, row).subarray(head * dim, (head + 1) * dim),
      );
      places[position % places.length]?.set([...joined(lines), context.floats(op.beta, row)[head] as number]);
    }
  }
  return values;
}

/** The values of the heads that were not sampled are not compared. */
function someHeads(
  width: number,
  parts: Iterable<[head: number, values: ArrayLike<number>, allowed: ArrayLike<number>]>,
): Expected {
  const [values, allowed] = [new Float32Array(width), new Float32Array(width).fill(Number.POSITIVE_INFINITY)];
  for (const [head, its, errors] of parts) {
    values.set(its, head * its.length);
    allowed.set(errors, head * its.length);
  }
  return { values, allowed: () => allowed };
}

export const kda: OpCheck<'kda'> = {
  cases(op) {
    const [dim, taps] = [op.norm.width, op.convolutions[0]?.taps.width as number];
    const build: SmokeCase['build'] = (data) => {
      const stateOf = (): DeviceBuffer => data.compared(data.random('f32', dim * (dim + 3 * (taps - 1)), 2, 0.25));
      const given = {
        step: data.ints(2, [16, 0]),
        runs: data.ints(Run.size, smokeRuns(data).flatMap(runWordsOf)),
        beta: data.random('f32', 1),
        norm: data.random('f32', dim, 1),
        firstHead: 1,
        rates: data.holding('f32', 2, Float32Array.of(-1, -1.5)),
        forgetBias: data.random('f32', 2 * dim, 1, 3),
        convolutions: indices(3).map(() => ({ taps: data.random('f32', taps, 2 * dim, 0.5) })),
        state: stateOf(),
        snapshots: stateOf(),
        pending: data.compared(data.random('f32', PENDING_POSITIONS * 4 * (dim + 1), 2)),
      };
      return data.like(op, given, dim);
    };
    return [{ long: 'prefill', build }];
  },

  reference(op, context) {
    const [dim, heads] = [op.norm.width, op.beta.width];
    const runs = readRuns(context, op.runs).map((run) => {
      const sampled = context.setup.sample(heads, Math.ceil(HEAD_POSITIONS / (run.rowCount + 32)));
      return { ...run, heads: sampled.map((head) => ({ head, ...runHead(op, context, run, head) })) };
    });
    const runAt = (row: number): (typeof runs)[number] | undefined =>
      runs.find(({ firstRow, rowCount }) => row >= firstRow && row < firstRow + rowCount);
    const output = (row: number): Expected => {
      const run = runAt(row);
      if (!run) return { values: new Float32Array(op.output.width) };
      const [gates, norm] = [context.floats(op.gate, row), context.floats(op.norm)];
      return someHeads(
        op.output.width,
        run.heads.map(({ head, outputs: all }) => {
          const { outputs, spreads } = all[row - run.firstRow] as HeadResult['outputs'][number];
          const size = Math.sqrt(sum(outputs.map((value) => value * value)) / dim + op.epsilon);
          const factors = outputs.map(
            (_, at) => ((norm[at] as number) * sigmoid(gates[head * dim + at] as number)) / size,
          );
          const values = Float32Array.from(outputs, (value, at) => value * (factors[at] as number));
          // A chunk rounds its terms as a matmul does, and some of them cancel before S^T q.
          const spread = largest(spreads);
          return [
            head,
            values,
            blockSizes(values).map((own, at) => HALF * Math.hypot(own, spread * (factors[at] as number))),
          ];
        }),
      );
    };
    const stateAt = (run: (typeof runs)[number], position: number): Expected =>
      someHeads(
        op.state.width,
        run.heads.map(({ head, states }) => {
          const values = states.get(position) as Float32Array;
          const matrix = values.subarray(0, dim * dim);
          const error = HALF * matrix.reduce((most, value) => Math.max(most, Math.abs(value)), 0);
          return [head, values, values.map((_, at) => (at < matrix.length ? error : 0))];
        }),
      );
    // A run's states count as the results of its first row.
    const stateOutput = (
      run: (typeof runs)[number],
      what: string,
      buffer: DeviceBuffer,
      place: number,
      position: number,
    ): Output => ({
      what,
      buffer,
      everyRow: true,
      placeOf: (row) => (row === run.firstRow ? place : undefined),
      expected: () => stateAt(run, position),
    });
    const states = runs.flatMap((run) => [
      stateOutput(run, 'the recurrent state', op.state, run.sequence, run.commit),
      ...[...snapshotsOf(context.ints(op.step), run)]
        .filter(([position]) => position > run.from && position <= run.commit)
        .map(([position, slot]) => stateOutput(run, 'the snapshot', op.snapshots as DeviceBuffer, slot, position)),
    ]);
    const kept = runs.map((run): Output => {
      const values = pendingAfter(op, context, run);
      const placeOf = (row: number): number | undefined => (row === run.firstRow ? run.sequence : undefined);
      return {
        what: 'the pending inputs',
        buffer: op.pending,
        everyRow: true,
        placeOf,
        expected: () => ({ values, allowed: () => [] }),
      };
    });
    return [{ what: 'the output of KDA', buffer: op.output, expected: output }, ...states, ...kept];
  },
};
