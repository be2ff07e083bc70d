// KDA for one head, a position at a time and in float64, as it is written on paper.
import { indices, sigmoid } from './formulas.js';

type Line = ArrayLike<number>;

/** What the projections give for one position. */
export interface KdaInputs {
  /** The queries', keys' and values' inputs to the convolution. */
  readonly convolved: readonly Line[];
  readonly forget: Line;
  readonly beta: number;
}

export interface KdaWeights {
  /** [query, key or value][channel][tap]. */
  readonly convolutions: readonly (readonly Line[])[];
  readonly forgetBias: Line;
  readonly rate: number;
  readonly gateBound: number;
}

const STRIP = 16;
const NORM_EPSILON = 1e-6;

function withLength(values: number[], length: number): number[] {
  const size = Math.sqrt(values.reduce((total, value) => total + value * value, NORM_EPSILON));
  return values.map((value) => (value * length) / size);
}

export class DeltaRule {
  private readonly dim: number;
  /** [value][key]. */
  private readonly columns: Float64Array[];
  /** The convolution's last inputs, the oldest first. */
  private history: (readonly Line[])[];

  /** `state` is laid out as kernels/kda.h says. Without one it is zeros. */
  constructor(
    private readonly weights: KdaWeights,
    state: Line = [],
  ) {
    const dim = weights.forgetBias.length;
    const taps = weights.convolutions[0]?.[0]?.length as number;
    this.dim = dim;
    this.columns = indices(dim).map((value) =>
      Float64Array.from(indices(dim), (key) => state[this.placeOf(key, value)] ?? 0),
    );
    this.history = indices(taps - 1).map((age) =>
      indices(3).map((kind) => indices(dim).map((channel) => state[dim * (dim + 3 * age + kind) + channel] ?? 0)),
    );
  }

  /** In the same layout. */
  get state(): Float32Array {
    const matrix = new Float32Array(this.dim * this.dim);
    for (const [value, column] of this.columns.entries())
      for (let key = 0; key < this.dim; key++) matrix[this.placeOf(key, value)] = column[key] as number;
    return Float32Array.from([...matrix, ...this.history.flat().flatMap((line) => Array.from(line))]);
  }

  /** Gives S^T q, and the size that the rounding of each of its values scales by. */
  advance({ convolved, forget, beta }: KdaInputs): { outputs: number[]; spreads: number[] } {
    const { dim, weights } = this;
    const window = [...this.history, convolved];
    this.history = window.slice(1);
    const [queries = [], keys = [], v = []] = weights.convolutions.map((channels, kind) =>
      channels.map((taps, channel) => {
        const total = window.reduce(
          (sum, inputs, tap) => sum + (taps[tap] as number) * (inputs[kind]?.[channel] as number),
          0,
        );
        return total * sigmoid(total);
      }),
    );
    const [q, k] = [withLength(queries, dim ** -0.5), withLength(keys, 1)];
    const decays = indices(dim).map((key) =>
      Math.exp(
        weights.gateBound * sigmoid(-weights.rate * ((forget[key] as number) + (weights.forgetBias[key] as number))),
      ),
    );
    const [outputs, spreads]: [number[], number[]] = [[], []];
    for (const [value, column] of this.columns.entries()) {
      let [recalled, output, squares] = [0, 0, 0];
      for (let key = 0; key < dim; key++) {
        (column[key] as number) *= decays[key] as number;
        recalled += (column[key] as number) * (k[key] as number);
      }
      const delta = sigmoid(beta) * ((v[value] as number) - recalled);
      for (let key = 0; key < dim; key++) {
        (column[key] as number) += delta * (k[key] as number);
        const term = (column[key] as number) * (q[key] as number);
        output += term;
        squares += term * term;
      }
      outputs.push(output);
      spreads.push(Math.sqrt(squares + output * output));
    }
    return { outputs, spreads };
  }

  private placeOf(key: number, value: number): number {
    return (Math.floor(value / STRIP) * this.dim + key) * STRIP + (value % STRIP);
  }
}
