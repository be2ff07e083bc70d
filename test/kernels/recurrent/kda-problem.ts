// One head of KDA over a long text, run on a device in whatever steps a test likes.
import type { OperationOf } from '../../../src/addon/ops.js';
import type { Device, DeviceBuffer, Program } from '../../../src/addon/types.js';
import { OWN_STATE, Run, StepHeader } from '../../../src/channel/layout.js';
import { type RunState, StepWriter } from '../../../src/channel/step-writer.js';
import { DeltaRule } from '../../../src/checks/delta-rule.js';
import { indices, rmsNorm, splitRows } from '../../../src/checks/formulas.js';
import { filled, readFloats } from '../../support/kernels.js';
import { Random } from '../../support/random.js';

const [GATE_BOUND, EPSILON, STEP_WORDS, PENDING_POSITIONS] = [-5, 1e-5, 4096, 8];
export const MAX_ROWS = 512;

export interface Shape {
  readonly length: number;
  readonly dim?: number;
  readonly taps?: number;
  /** How far each key strays from one direction. */
  readonly keySpread?: number;
  /** By channel. At -20 a channel keeps all, and at 20 it decays as fast as the bound allows. */
  readonly forgetBias?: (channel: number) => number;
  readonly betaBias?: number;
}

export class KdaText {
  readonly dim: number;
  readonly taps: number;
  /** Queries, keys, values and forget inputs. */
  readonly inputs: Float32Array[];
  readonly betas: Float32Array;
  readonly convolutions: Float32Array[];
  readonly forgetBias: Float32Array;

  constructor({ length, dim = 128, taps = 4, keySpread = 1, forgetBias = () => -3, betaBias = 0 }: Shape) {
    const random = new Random(length + dim);
    [this.dim, this.taps] = [dim, taps];
    const direction = random.floats(dim);
    this.inputs = indices(4).map(() => random.floats(length * dim));
    this.inputs[1] = (this.inputs[1] as Float32Array).map(
      (value, at) => keySpread * value + (direction[at % dim] as number),
    );
    this.betas = random.floats(length).map((value) => value + betaBias);
    this.convolutions = indices(3).map(() => random.floats(dim * taps, 0.5));
    this.forgetBias = Float32Array.from(indices(dim), forgetBias);
  }

  /** In float64. With an output gate of 0, each value is halved. */
  reference(length: number): { outputs: Float32Array[]; state: Float32Array } {
    const { dim, taps, forgetBias } = this;
    const convolutions = this.convolutions.map((values) => splitRows(values, taps));
    const rule = new DeltaRule({ convolutions, forgetBias, rate: -1, gateBound: GATE_BOUND });
    const outputs = indices(length).map((position) => {
      const lines = this.inputs.map((values) => values.subarray(position * dim, (position + 1) * dim));
      const { outputs } = rule.advance({
        convolved: lines.slice(0, 3),
        forget: lines[3] as Float32Array,
        beta: this.betas[position] as number,
      });
      return rmsNorm(Float32Array.from(outputs), new Float32Array(dim).fill(0.5), EPSILON);
    });
    return { outputs, state: rule.state };
  }
}

export interface Piece {
  readonly sequence?: number;
  /** Of the text. A row past `real` of them is another part of it, as a wrong draft would be. */
  readonly first: number;
  readonly rows: number;
  readonly real?: number;
  readonly state?: Partial<RunState>;
}

export class KdaRunner {
  readonly op: OperationOf<'kda'>;
  private readonly program: Program;

  constructor(
    private readonly device: Device,
    private readonly text: KdaText,
  ) {
    const { dim, taps } = text;
    const zeros = (width: number, rows: number = MAX_ROWS, format: DeviceBuffer['format'] = 'f32'): DeviceBuffer =>
      device.createBuffer({ format, rows, width });
    const stateWidth = dim * (dim + 3 * (taps - 1));
    this.op = {
      kind: 'kda',
      ...{ step: zeros(STEP_WORDS, 1, 'i32'), rows: zeros(4, MAX_ROWS, 'i32'), runs: zeros(Run.size, 2, 'i32') },
      ...{ queries: zeros(dim), keys: zeros(dim), values: zeros(dim), forget: zeros(dim), gate: zeros(dim) },
      ...{
        beta: zeros(1),
        output: zeros(dim, MAX_ROWS, 'operand'),
        epsilon: EPSILON,
        gateBound: GATE_BOUND,
        firstHead: 0,
      },
      norm: filled(device, 'f32', dim, new Float32Array(dim).fill(1)),
      rates: filled(device, 'f32', 1, Float32Array.of(-1)),
      forgetBias: filled(device, 'f32', dim, text.forgetBias),
      convolutions: text.convolutions.map((values) => ({ taps: filled(device, 'f32', taps, values) })),
      state: filled(device, 'f32', stateWidth, new Float32Array(2 * stateWidth).fill(Number.NaN)),
      snapshots: zeros(stateWidth, 2),
      pending: zeros(PENDING_POSITIONS * 4 * (dim + 1), 2),
    };
    const { step, rows, runs } = this.op;
    this.program = device.compile([
      { kind: 'map_runs', name: 'map_runs', step, rows, runs, committed: zeros(1, 2, 'i32') },
      { ...this.op, name: 'kda' },
    ]);
  }

  /** One step, whose outputs it gives. A GPU takes chunks only in a prefill. */
  run(pieces: readonly Piece[], isPrefill: boolean, padding: number = 0): Float32Array[] {
    const { device, op, text } = this;
    const writer = new StepWriter({ rows: MAX_ROWS, outputs: 0, stepWords: STEP_WORDS, resultWords: 0, recurrent: {} });
    const [laidOut, sources]: [number[], number[]] = [[], []];
    for (const { sequence = 0, first, rows, real = rows, state } of pieces) {
      for (let at = 0; at < rows; at++) {
        writer.addRow(0, first + at, sequence);
        laidOut.push(0, first + at, sequence, 0);
        sources.push(at < real ? first + at : at);
      }
      writer.setRunState({ source: OWN_STATE, committedRows: rows, snapshots: [], ...state });
    }
    const words = new Int32Array(STEP_WORDS);
    writer.finish(words);
    device.write(op.step, words);
    device.write(op.rows, Int32Array.from([...laidOut, ...indices(padding).flatMap(() => [0, -1, 0, 0])]));
    for (const [kind, buffer] of [op.queries, op.keys, op.values, op.forget, op.beta].entries()) {
      const [all, { width }] = [text.inputs[kind] ?? text.betas, buffer];
      const values = new Float32Array(sources.length * width);
      for (const [row, source] of sources.entries())
        values.set(all.subarray(source * width, (source + 1) * width), row * width);
      device.write(buffer, values);
    }
    const rows = (words[StepHeader.rowCount] as number) + padding;
    device.run(this.program, { rows, outputs: isPrefill ? 0 : rows, longest: 0 });
    return splitRows(readFloats(device, op.output, rows), text.dim);
  }

  /** The text's first `length` positions, in steps of `rows`. */
  runAll(length: number, rows: number, isPrefill: boolean): Float32Array[] {
    return indices(Math.ceil(length / rows)).flatMap((step) =>
      this.run([{ first: step * rows, rows: Math.min(rows, length - step * rows) }], isPrefill),
    );
  }

  state(): Float32Array {
    return readFloats(this.device, this.op.state, 1);
  }
}
