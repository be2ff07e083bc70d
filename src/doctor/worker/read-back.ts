// A rank's resident weights against the file. The kernel multiplies a whole matrix by one random vector for each group,
// and a sampled row is right if its result is: a row that differs almost surely gives another dot product.
import type { Device, FileSpan, Matrix } from '../../addon/types.js';
import { readRows } from '../../checks/context.js';
import { splitRows } from '../../checks/formulas.js';
import { Noise } from '../../checks/noise.js';
import { blockSizes, describeMiss, dotProduct, excess, matmulFactor } from '../../checks/tolerance.js';
import type { WeightShare } from '../../model/shard-plan.js';
import type { RankSettings } from '../../worker/rank-types.js';
import type { Shard } from '../../worker/shard.js';
import { locate, ReferenceFile } from '../reference/file.js';

/** For a weight, but at least two in every head or slice of an expert. */
const SAMPLED_ROWS = 64;

export interface WeightFault {
  /** Its place in the order of loading. */
  readonly order: number;
  readonly tensor: string;
  readonly message: string;
  readonly error: number;
  readonly tolerance: number;
}

export interface WeightsReport {
  readonly weights: number;
  readonly rows: number;
  readonly worstExcess: number;
  readonly fault?: WeightFault | undefined;
}

interface Reading {
  /** Of the file. */
  readonly offset: number;
  readonly actual: number;
  readonly expected: number;
  readonly allowed: number;
}

class ReadBack {
  readonly file = new ReferenceFile();
  private readonly noise: Noise;
  private readonly factor: number;
  private readonly units = new Map<string, Matrix>();

  constructor(
    private readonly device: Device,
    private readonly shard: Shard,
    settings: RankSettings,
  ) {
    this.noise = new Noise(settings.tpGroup.rank);
    this.factor = matmulFactor(settings.device);
  }

  /** They are only copied, so they must be equal. Gives the first value of each sampled row that is not. */
  readFloats(name: string, share: WeightShare): Reading[] {
    const buffer = this.shard.tensors.buffer(name);
    return this.noise.sample(buffer.rows, SAMPLED_ROWS).map((row) => {
      const { offset, values } = this.fileRow(share, row);
      const resident = readRows(this.device, buffer, row, 1);
      const differing = values.findIndex((value, i) => value !== resident[i]);
      const column = Math.max(0, differing);
      return { offset, actual: resident[column] as number, expected: values[column] as number, allowed: 0 };
    });
  }

  readMatrix(name: string, share: WeightShare): Reading[] {
    const { groups, rows, cols } = share.shape;
    const { inputs, outputs } = this.multiply(name, this.shard.tensors.matrix(name));
    return splitRows(inputs, cols).flatMap((input, group) => {
      const sizes = blockSizes(input);
      const columns =
        share.form === 'transposed' ? Array.from(input, (_, col) => this.fileRow(share, group * cols + col)) : [];
      const [corner] = columns;
      return this.noise.sample(rows, Math.max(2, Math.ceil(SAMPLED_ROWS / groups))).map((row) => {
        const { offset, values } = corner
          ? { offset: corner.offset, values: Float32Array.from(columns, (each) => each.values[row] as number) }
          : this.fileRow(share, group * rows + row);
        const { value, spread } = dotProduct(values, input, sizes);
        return {
          offset,
          actual: outputs[group * rows + row] as number,
          expected: value,
          allowed: this.factor * spread,
        };
      });
    });
  }

  private multiply(name: string, weight: Matrix): { inputs: Float32Array; outputs: Float32Array } {
    const { device } = this;
    const { groups, rows, cols, offloaded } = weight;
    const [inputs, outputs] = [this.noise.floats(groups * cols), new Float32Array(groups * rows)];
    // Only `fused_moe` reads offloaded experts where they lie.
    const part = offloaded ? this.unitLike(weight) : weight;
    const input = device.createBuffer({ format: 'operand', rows: 1, width: part.groups * cols });
    const output = device.createBuffer({ format: 'f32', rows: 1, width: part.groups * rows });
    const program = device.compile([{ kind: 'batched_matmul', name, input, weight: part, output }]);
    for (let first = 0; first < groups; first += part.groups) {
      if (offloaded) device.copyUnit(part, weight, first);
      device.write(input, inputs.subarray(first * cols, first * cols + input.width));
      device.run(program, { rows: 1, outputs: 0, longest: 0 });
      device.read(output, outputs.subarray(first * rows, first * rows + output.width));
    }
    device.release(input);
    device.release(output);
    return { inputs, outputs };
  }

  private unitLike({ type, rows, cols, scaled }: Matrix): Matrix {
    const key = [type, rows, cols, scaled].join();
    const unit = this.units.get(key) ?? this.device.createMatrix({ type, groups: 1, rows, cols, scaled });
    this.units.set(key, unit);
    return unit;
  }

  /** A share's spans all hold the same number of rows. */
  private fileRow({ tensor, source }: WeightShare, row: number): { offset: number; values: Float32Array } {
    const { count } = source.spans[0] as FileSpan;
    const span = source.spans[Math.floor(row / count)] as FileSpan;
    const offset = span.offset + (row % count) * span.stride;
    return { offset, values: this.file.read(tensor, offset, span.run) };
  }
}

export function readBackWeights(device: Device, shard: Shard, settings: RankSettings): WeightsReport {
  const reader = new ReadBack(device, shard, settings);
  const excessOf = ({ actual, expected, allowed }: Reading): number => excess(actual, expected, allowed);
  const report = { weights: 0, rows: 0, worstExcess: 0 };
  try {
    for (const [order, { name }] of shard.model.weights.entries()) {
      const share = shard.plan.weights.get(name);
      if (!share) continue;
      const readings = share.form === 'floats' ? reader.readFloats(name, share) : reader.readMatrix(name, share);
      const worst = readings.reduce((a, b) => (excessOf(b) > excessOf(a) ? b : a));
      report.weights++;
      report.rows += readings.length;
      report.worstExcess = Math.max(report.worstExcess, excessOf(worst));
      if (report.worstExcess <= 1) continue;
      const { tensor } = share;
      const { offset, actual, expected, allowed } = worst;
      const wrong = readings.filter((reading) => excessOf(reading) > 1).length;
      const message =
        `${wrong} of ${readings.length} sampled ${tensor.type.name} rows differ from the file: what is read back of ` +
        `row ${locate(tensor, offset).row} ${describeMiss(actual, expected, allowed)}`;
      const error = Math.abs(actual - expected);
      return { ...report, fault: { order, tensor: tensor.name, message, error, tolerance: allowed } };
    }
    return report;
  } finally {
    reader.file.close();
  }
}
