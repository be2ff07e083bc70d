// One operation of one step, on every rank that has it: how a check runs it, reads its buffers and says what is wrong.
import type { NamedOperation, Operation } from '../../addon/ops.js';
import type { DeviceBuffer, Matrix } from '../../addon/types.js';
import type { ModelConfig } from '../../model/config.js';
import type { LayerSpec } from '../../model/layers/decoder.js';
import type { Noise } from '../../worker/self-check/noise.js';
import { adviceOnRanks, type Finding, layerOf } from '../findings.js';
import { splitRows } from '../plain/file.js';
import type { PlainModel } from '../plain/model.js';
import type { RemoteRanks } from '../remote-ranks.js';
import { extentOf, type Script, type TestStep } from '../steps.js';
import { describeMiss, type Estimate, excess, storageErrors } from '../tolerance.js';
import type { RankProgram } from '../worker/open-rank.js';

/** The first, the last and one at random. The others are only required to be finite, and alike on all ranks. */
const SAMPLED_ROWS = 3;

/** What the operations of one step have in common. */
export interface StepContext {
  readonly remote: RemoteRanks;
  readonly model: PlainModel;
  readonly script: Script;
  readonly step: TestStep;
  readonly words: Int32Array;
  readonly programs: readonly RankProgram[];
  readonly noise: Noise;
  /** The tolerance's factor for products with weights. */
  readonly factor: number;
  /** The selection of keys that was last found right. */
  selection?: { readonly layer: number; readonly buffer: DeviceBuffer; readonly rank: number } | undefined;
}

export interface Share<Op> {
  readonly rank: number;
  /** In that rank's program. */
  readonly index: number;
  readonly op: Op;
}

/** What a value belongs to. A fault of the ranks' sum has no rank. */
export interface Subject {
  readonly rank: number | undefined;
  readonly what: string;
  readonly tensor?: string | undefined;
}

/** A check must call `run` once. */
export type Check<Op extends Operation> = (site: Site<Op>) => Promise<void>;

interface Complaint extends Subject {
  readonly excess: number;
  readonly message: string;
  readonly error?: number;
  readonly tolerance?: number;
}

export class Site<Op extends Operation = NamedOperation> {
  readonly config: ModelConfig;
  readonly layer: number | undefined;
  /** Such as `blk.3.`. */
  readonly at: string;
  /** The step's rows that get a reference. */
  readonly rows: readonly number[];
  readonly everyRow: readonly number[];
  compared = 0;
  worstExcess = 0;
  private readonly complaints = new Map<number | undefined, Complaint>();

  constructor(
    readonly context: StepContext,
    readonly name: string,
    readonly shares: readonly Share<Op>[],
  ) {
    this.config = context.model.config;
    this.layer = layerOf(name);
    this.at = this.layer === undefined ? '' : `blk.${this.layer}.`;
    this.rows = context.noise.sample(context.step.tokens.length, SAMPLED_ROWS);
    this.everyRow = context.step.tokens.map((_, row) => row);
  }

  /** For what all ranks hold alike, which the checks before this one have made sure of. */
  get first(): Share<Op> {
    return this.shares[0] as Share<Op>;
  }

  /** Of the layer that the operation is in. */
  get spec(): LayerSpec {
    return this.config.layers[this.layer as number] as LayerSpec;
  }

  get failed(): boolean {
    return this.complaints.size > 0;
  }

  positionOf(row: number): number {
    return this.context.step.firstPosition + row;
  }

  weightName(rank: number, matrix: Matrix): string {
    return this.context.programs[rank]?.weightNames.get(matrix.id) as string;
  }

  each<T>(visit: (share: Share<Op>, place: number) => Promise<T>): Promise<T[]> {
    return Promise.all(this.shares.map(visit));
  }

  async run(): Promise<void> {
    const { remote, step } = this.context;
    await this.each(({ rank, index }) => remote.call(rank, 'runOperation', index, extentOf(step)));
  }

  async read(rank: number, buffer: DeviceBuffer, rows: readonly number[] = this.rows): Promise<Float32Array[]> {
    return (await this.context.remote.call(rank, 'readRows', buffer, rows)) as Float32Array[];
  }

  async readInts(rank: number, buffer: DeviceBuffer, rows: readonly number[] = this.rows): Promise<Int32Array[]> {
    return (await this.context.remote.call(rank, 'readRows', buffer, rows)) as Int32Array[];
  }

  /** By slot. */
  async readCache(rank: number, cache: DeviceBuffer): Promise<Float32Array[]> {
    const { remote, script } = this.context;
    return splitRows((await remote.call(rank, 'read', cache, 0, script.slots)) as Float32Array, cache.width);
  }

  /** Requires these rows of an output to be finite and, if it is `replicated`, the same bits on every rank. */
  async survey(
    subject: Omit<Subject, 'rank'>,
    outputOf: (op: Op, rank: number) => DeviceBuffer | undefined,
    { replicated, rows = this.everyRow }: { replicated: boolean; rows?: readonly number[] },
  ): Promise<void> {
    const surveys = await this.each(async ({ rank, op }) => {
      const buffer = outputOf(op, rank);
      return buffer ? [{ rank, ...(await this.context.remote.call(rank, 'survey', buffer, rows)) }] : [];
    }).then((each) => each.flat());
    for (const { rank, nonFinite } of surveys) {
      if (!nonFinite) continue;
      const { row, column, value } = nonFinite;
      const cause = 'from finite inputs; float16 ends at 65,504';
      this.complain({ ...subject, rank }, `${subject.what}[${row}][${column}] is ${value}, ${cause}`);
    }
    if (!replicated || this.failed) return;
    const votes = (digest: string): number => surveys.filter((other) => other.digest === digest).length;
    const [usual] = surveys.toSorted((a, b) => votes(b.digest) - votes(a.digest));
    for (const { rank, digest } of surveys) {
      if (digest === usual?.digest) continue;
      const why = 'all ranks must hold the same bits, or they choose different experts and keys';
      this.complain({ ...subject, rank }, `${subject.what} differs from that of rank ${usual?.rank}: ${why}`);
    }
  }

  expect(
    subject: Subject,
    [row, column]: readonly [number, number],
    actual: number,
    due: Estimate,
    factor: number,
  ): void {
    const allowed = factor * due.spread;
    const share = excess(actual, due.value, allowed);
    this.compared++;
    this.worstExcess = Math.max(this.worstExcess, share);
    if (share <= 1 || share <= (this.complaints.get(subject.rank)?.excess ?? 0)) return;
    this.complaints.set(subject.rank, {
      ...subject,
      excess: share,
      message: `${subject.what}[${row}][${column}] ${describeMiss(actual, due.value, allowed)}`,
      error: Math.abs(actual - due.value),
      tolerance: allowed,
    });
  }

  /** For whole rows that are computed in float32 and then stored in the buffer's format. */
  async expectStored(
    subject: Subject & { readonly rank: number },
    buffer: DeviceBuffer,
    expected: readonly Float32Array[],
    rows: readonly number[] = this.rows,
  ): Promise<void> {
    for (const [index, actual] of (await this.read(subject.rank, buffer, rows)).entries()) {
      const due = expected[index] as Float32Array;
      const errors = storageErrors(due, buffer);
      for (let column = 0; column < errors.length; column++) {
        const place = [rows[index] as number, column] as const;
        const estimate = { value: due[column] as number, spread: errors[column] as number };
        this.expect(subject, place, actual[column] as number, estimate, 1);
      }
    }
  }

  /** For a fault that is not one value's distance from another. */
  complain(subject: Subject, message: string): void {
    if (this.complaints.has(subject.rank)) return;
    this.complaints.set(subject.rank, { ...subject, excess: Number.POSITIVE_INFINITY, message });
  }

  finding(): Finding | undefined {
    const complaints = [...this.complaints.values()].sort((a, b) => (a.rank ?? Infinity) - (b.rank ?? Infinity));
    const [first] = complaints;
    if (!first) return undefined;
    const ranks = complaints.flatMap(({ rank }) => rank ?? []);
    const { rank, tensor, message, error, tolerance } = first;
    return {
      ...this.place(),
      severity: 'fault',
      message,
      advice: adviceOnRanks(ranks, ranks.length > 0 ? this.shares.length : 0),
      rank,
      ranks,
      tensor,
      error,
      tolerance,
    };
  }

  place(): Pick<Finding, 'layer' | 'operation' | 'step'> {
    return { layer: this.layer, operation: this.name, step: this.context.step.name };
  }
}

/** Where each rank's part starts if the parts lie end to end in rank order, and then their total. */
export function startsOf(sizes: readonly number[]): number[] {
  const starts = [0];
  for (const size of sizes) starts.push((starts.at(-1) as number) + size);
  return starts;
}
