// A rank's list of operations. Layers name tensors by their specs, and each is bound here to what the rank holds.
import type { LogprobsMode, NamedOperation, Operation, Projection } from '../addon/ops.js';
import type { DeviceBuffer, Matrix } from '../addon/types.js';
import type { ShardPlan } from './shard-plan.js';
import type { ActivationSpec, CacheSpec, MatrixSpec, WeightSpec } from './specs.js';

/** Part of an operation, with specs in place of its tensors. */
export type Unbound<T> = T extends Matrix
  ? MatrixSpec
  : T extends DeviceBuffer
    ? ActivationSpec | CacheSpec | WeightSpec<'floats'>
    : T extends object
      ? { readonly [Key in keyof T]: Unbound<T[Key]> }
      : T;

/** Asking for a tensor that the rank does not hold is an error. */
export interface TensorLookup {
  get(name: string): DeviceBuffer | Matrix;
}

/** A rank's place among those that shard the cache. */
export interface CacheShards {
  readonly count: number;
  readonly index: number;
  /** The most attention heads that any rank has. */
  readonly maxHeads: number;
}

export interface ProgramSettings {
  readonly pageSize: number;
  readonly logprobsMode: LogprobsMode;
  /** False leaves out the selection of keys, for steps in which no token sees more than the model's `topK`. */
  readonly sparse: boolean;
  readonly shards?: CacheShards | undefined;
  /** For steps that gather pages of a sharded cache. */
  readonly gathers?: boolean | undefined;
  /** Whether there are slots for snapshots of recurrent state. */
  readonly snapshots?: boolean | undefined;
}

export class Builder {
  constructor(
    readonly plan: ShardPlan,
    private readonly tensors: TensorLookup,
    readonly settings: ProgramSettings,
    readonly operations: NamedOperation[] = [],
    private readonly isDrafting: boolean = false,
  ) {}

  /** Adds to the same list the operations that run once for each draft. */
  drafting(): Builder {
    return new Builder(this.plan, this.tensors, this.settings, this.operations, true);
  }

  /** A rank's part of a weight may be empty. */
  holds({ name }: WeightSpec): boolean {
    return this.plan.weights.has(name);
  }

  emit(name: string, operation: Unbound<Operation>): void {
    const label = this.isDrafting ? { name: `${name} (draft)`, drafting: true } : { name };
    this.operations.push({ ...(this.bind(operation) as Operation), ...label });
  }

  /** One input times those of the weights that the rank holds. */
  linear(name: string, input: ActivationSpec, all: readonly Unbound<Projection>[], precise: boolean = false): void {
    const parts = all.filter(({ weight }) => this.holds(weight));
    const over = input.rows === 'outputs' ? 'outputs' : 'rows';
    if (parts.length > 0) this.emit(name, { kind: 'matmul', over, input, parts, precise });
  }

  private bind(value: unknown): unknown {
    if (typeof value !== 'object' || value === null) return value;
    if (Array.isArray(value)) return value.map((item) => this.bind(item));
    if ('role' in value) return this.tensors.get((value as WeightSpec | ActivationSpec | CacheSpec).name);
    return Object.fromEntries(Object.entries(value).map(([key, field]) => [key, this.bind(field)]));
  }
}
