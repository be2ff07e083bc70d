// Where each rank's weights should lie in the file's. The ranks' parts are put end to end in rank order, and together
// they must be the whole. So a mistake in the shard plan is not made twice.
import type { FusedMoe, GqaStoreKv, NamedOperation } from '../../addon/ops.js';
import type { Matrix } from '../../addon/types.js';
import { indices, sum } from '../../checks/formulas.js';
import { planShard, type ShardPlan } from '../../model/shard-plan.js';
import { tensorOf } from '../../model/tensor-table.js';
import { layerOf } from '../findings.js';
import { locate } from '../reference/file.js';
import type { ReferenceModel } from '../reference/model.js';

export interface RankProgram {
  readonly operations: readonly NamedOperation[];
  /** The weight that each matrix holds, by the matrix's id. */
  readonly matrixNames: ReadonlyMap<number, string>;
}

/** One rank's operation. */
export interface Share<Op = NamedOperation> {
  readonly rank: number;
  /** In that rank's program. */
  readonly index: number;
  readonly op: Op;
}

export interface Placement {
  readonly rank: number;
  readonly name: string;
  readonly matrix: Matrix;
  /** Where each group starts in the whole matrix. */
  readonly corners: readonly (readonly [row: number, col: number])[];
  /** The rank holds all of it. */
  readonly isWhole?: boolean;
}

/** What is wrong with the ranks' program as a whole. */
export class ProgramError extends Error {
  constructor(
    message: string,
    readonly tensor?: string,
  ) {
    super(message);
  }
}

function matricesOf(value: unknown): Matrix[] {
  if (typeof value !== 'object' || value === null) return [];
  return 'cols' in value ? [value as Matrix] : Object.values(value).flatMap(matricesOf);
}

const heightOf = ({ groups, rows }: Matrix): number => groups * rows;

export class Placer {
  /** Built only if an MLP asks. */
  private readonly plans: ShardPlan[] = [];

  constructor(
    private readonly model: ReferenceModel,
    private readonly programs: readonly RankProgram[],
  ) {}

  place(shares: readonly Share[]): Placement[] {
    const first = (shares[0] as Share).op;
    if (first.kind === 'fused_moe') return this.placeMlps(shares as readonly Share<FusedMoe>[], layerOf(first.name));
    const held = shares.flatMap(({ rank, op }) => matricesOf(op).map((matrix) => this.held(rank, matrix)));
    return [...new Set(held.map(({ name }) => name))].flatMap((name) => this.endToEnd(name, held));
  }

  private held(rank: number, matrix: Matrix): Omit<Placement, 'corners'> {
    return { rank, matrix, name: this.programs[rank]?.matrixNames.get(matrix.id) as string };
  }

  private endToEnd(name: string, held: readonly Omit<Placement, 'corners'>[]): Placement[] {
    const whole = this.model.matrix(name);
    const parts = held.filter((part) => part.name === name);
    const byCols = parts.some(({ matrix }) => matrix.cols !== whole.cols);
    const byRows = parts.some(({ matrix }) => heightOf(matrix) !== whole.rows);
    const sizes = parts.map(({ matrix }) => (byCols ? matrix.cols : heightOf(matrix)));
    const starts = this.kvHeadStarts(name, held) ?? sizes.map((_, at) => sum(sizes.slice(0, at)));
    const end = (starts.at(-1) as number) + (sizes.at(-1) as number);
    if ((byCols && byRows) || ((byCols || byRows) && end !== (byCols ? whole.cols : whole.rows))) {
      const shapes = parts.map(({ matrix }) => `${heightOf(matrix)} x ${matrix.cols}`).join(', ');
      throw new ProgramError(`the ranks hold ${shapes} of ${whole.rows} x ${whole.cols}`, whole.tensor);
    }
    return parts.map((part, at) => {
      const [row, col] = [byRows, byCols].map((isCut) => (isCut ? starts[at] : 0)) as [number, number];
      const corners = indices(part.matrix.groups).map((group) => [row + group * part.matrix.rows, col] as const);
      return { ...part, corners, isWhole: !byRows && !byCols };
    });
  }

  /** Ranks may share a KV head, so each one's keys and values start at the head that its first query head reads. */
  private kvHeadStarts(name: string, held: readonly Omit<Placement, 'corners'>[]): number[] | undefined {
    const [, at] = /^(blk\.\d+\.)attn_[kv]$/.exec(name) ?? [];
    if (!at) return undefined;
    const store = this.programs.flatMap(({ operations }) => operations).find((op) => op.name === `${at}store_grouped`);
    if (!store) return undefined;
    const { width, groupSize } = (store as GqaStoreKv).heads;
    return this.endToEnd(`${at}attn_q`, held).map(
      ({ corners }) => Math.floor((corners[0]?.[0] ?? 0) / width / groupSize) * width,
    );
  }

  /** MLPs are not sharded in rank order, so the plan says where a slice starts. Each expert's slices must still be all of it. */
  private placeMlps(shares: readonly Share<FusedMoe>[], layer: number | undefined): Placement[] {
    const { model } = this.model;
    return ['', '_shexp', '_exps'].flatMap((suffix) => {
      const nameOf = (part: string): string => `blk.${layer}.ffn_${part}${suffix}`;
      const [gate, up, down] = [nameOf('gate'), nameOf('up'), nameOf('down')];
      if (!this.model.has(`${down}.weight`)) return [];
      const whole = this.model.matrix(down);
      const hidden = this.model.matrix(gate).cols;
      const covered = indices(whole.rows / hidden).map((): number[][] => []);
      const placements = shares.flatMap(({ rank, op }) => {
        const mlp = suffix === '_exps' ? op.routed : op.dense;
        if (!mlp) return [];
        this.plans[rank] ??= planShard(model, { rank, ranks: this.programs.length });
        const slices = (this.plans[rank].weights.get(down)?.source.spans ?? []).map(({ offset }, group) => {
          const expert = mlp === op.routed ? op.routed.firstUnit.findLastIndex((first) => first <= group) : 0;
          const { col } = locate(tensorOf(model.file, whole.tensor), offset);
          covered[expert]?.push([col, col + mlp.down.cols]);
          return { expert, col };
        });
        const byRows = slices.map(({ expert, col }) => [expert * whole.cols + col, 0] as const);
        const byCols = slices.map(({ expert, col }) => [expert * hidden, col] as const);
        return [
          { rank, name: gate, matrix: mlp.gate, corners: byRows },
          { rank, name: up, matrix: mlp.up, corners: byRows },
          { rank, name: down, matrix: mlp.down, corners: byCols },
        ];
      });
      const endOf = (slices: number[][]): number =>
        slices.sort(([a = 0], [b = 0]) => a - b).reduce((at, [first, end = 0]) => (first === at ? end : Number.NaN), 0);
      const expert = covered.findIndex((slices) => endOf(slices) !== whole.cols);
      if (expert < 0) return placements;
      const which = suffix === '_exps' ? ` of expert ${expert}` : '';
      throw new ProgramError(`the ranks do not hold each of the ${whole.cols} columns${which} once`, whole.tensor);
    });
  }
}
