// One operation against its reference, in the rank's own process. Weights come from the file, and not from the rank.
import { createHash } from 'node:crypto';
import type { NamedOperation } from '../../addon/ops.js';
import type { Device, DeviceBuffer, Extent } from '../../addon/types.js';
import { CheckContext, type Values } from '../../checks/context.js';
import { indices, joined } from '../../checks/formulas.js';
import { Noise } from '../../checks/noise.js';
import { CHECKS } from '../../checks/table.js';
import { describeMiss, excess, storageErrors } from '../../checks/tolerance.js';
import type { OpCheck, Output } from '../../checks/types.js';
import { tensorName } from '../../model/specs.js';
import type { Finding } from '../findings.js';
import type { ReferenceModel } from '../reference/model.js';
import type { Placement } from './placement.js';

export interface CheckTask {
  readonly op: NamedOperation;
  readonly extent: Extent;
  readonly rowCount: number;
  /** The rows that get a reference. `gathered` has those rows of a collective's input, by rank. */
  readonly rows: readonly number[];
  readonly gathered: readonly Values[][];
  /** Those that the check calls `sharded`, with every rank's part in its place. */
  readonly wholeCaches: readonly Float32Array[];
  readonly placements: readonly Placement[];
  readonly factor: number;
}

export interface Verdict {
  compared: number;
  worstExcess: number;
  complaint?: Pick<Finding, 'message' | 'tensor' | 'error' | 'tolerance'> | undefined;
  /** Of the outputs that all ranks must hold alike, by what they are. */
  readonly digests: Map<string, string>;
}

const noise = new Noise(0);

/** Records the worst value in the verdict, with a complaint if it is out of tolerance. */
function compare(context: CheckContext, output: Output, row: number, place: number, verdict: Verdict): void {
  const { what, buffer } = output;
  const actual = output.decode?.(row) ?? context.read(buffer, place);
  const { values, allowed, objection } = output.expected(row);
  if (objection) {
    const reason = objection(actual as Int32Array);
    if (reason) verdict.complaint ??= { message: `${what}[${row}] ${reason}` };
    return;
  }
  const errors = allowed?.() ?? (buffer.format === 'i32' ? [] : storageErrors(Float32Array.from(values), buffer));
  for (let column = 0; column < values.length; column++) {
    const [given, wanted, tolerance] = [actual[column] as number, values[column] as number, errors[column] ?? 0];
    if (tolerance === Number.POSITIVE_INFINITY) continue;
    verdict.compared++;
    if (excess(given, wanted, tolerance) <= verdict.worstExcess) continue;
    verdict.worstExcess = excess(given, wanted, tolerance);
    const message = `${what}[${place}][${column}] ${describeMiss(given, wanted, tolerance)}`;
    if (verdict.worstExcess > 1) verdict.complaint = { message, error: Math.abs(given - wanted), tolerance };
  }
}

/** Rows that get no reference must still be finite. Gives a digest of all. */
function checkOutput(context: CheckContext, output: Output, rowCount: number, verdict: Verdict): string {
  const hash = createHash('sha256');
  for (const row of indices(rowCount)) {
    const place = output.placeOf ? output.placeOf(row) : row;
    if (place === undefined) continue;
    if (output.everyRow || context.setup.rows.includes(row)) compare(context, output, row, place, verdict);
    if (output.decode) continue;
    const values = context.read(output.buffer, place);
    const column = values.findIndex((value) => !Number.isFinite(value));
    const message = `${output.what}[${place}][${column}] is ${values[column]}, from finite inputs; float16 ends at 65,504`;
    if (column >= 0) verdict.complaint ??= { message };
    hash.update(values);
  }
  return hash.digest('hex');
}

/** `names` has the weight that each float32 buffer holds, by the buffer's id. */
export function checkOnRank(
  device: Device,
  model: ReferenceModel,
  names: ReadonlyMap<number, string>,
  task: CheckTask,
  run: () => void,
): Verdict {
  const { op, rows, factor } = task;
  const matrices = new Map(task.placements.map((each) => [each.matrix.id, { ...each, ...model.matrix(each.name) }]));
  const tensorIn = ({ id }: DeviceBuffer): string | undefined =>
    names.has(id) ? tensorName(names.get(id) as string) : undefined;
  const sharded = (CHECKS[op.kind] as OpCheck).sharded?.(op)?.caches ?? [];
  const context = new CheckContext(device, {
    rows,
    extent: task.extent,
    factor,
    sample: (total, count) => noise.sample(total, count),
    gathered: (row) => task.gathered.map((ofRank) => ofRank[rows.indexOf(row)] as Float32Array),
    matrixRows({ id, cols }, group, first, count) {
      const [row = 0, col = 0] = matrices.get(id)?.corners[group] ?? [];
      return (matrices.get(id)?.read(row + first, count) ?? []).map((values) => values.subarray(col, col + cols));
    },
    known(buffer) {
      if (op.kind === 'begin_step' && buffer.id === op.frequencies.id) return model.config.ropeFrequencies;
      const name = names.get(buffer.id);
      if (!name) return task.wholeCaches[sharded.findIndex(({ id }) => id === buffer.id)];
      return buffer.rows > 1
        ? joined(model.matrix(name).read(0, buffer.rows))
        : model.vector(tensorIn(buffer) as string);
    },
  });
  const outputs = (CHECKS[op.kind] as OpCheck).reference(op, context);
  context.run(run);

  const verdict: Verdict = { compared: 0, worstExcess: 0, digests: new Map() };
  for (const output of outputs) {
    const { what, weight, replicated } = output;
    const matrix = weight && 'cols' in weight ? matrices.get(weight.id) : undefined;
    const digest = checkOutput(context, output, task.rowCount, verdict);
    if (replicated || matrix?.isWhole) verdict.digests.set(matrix ? `${what} with ${matrix.name}` : what, digest);
    const tensor = matrix?.tensor ?? (weight && tensorIn(weight as DeviceBuffer));
    if (verdict.complaint) return { ...verdict, complaint: { ...verdict.complaint, tensor } };
  }
  return verdict;
}
