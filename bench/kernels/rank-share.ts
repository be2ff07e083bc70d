// One rank's share of GLM-5 at eight ranks, cut to one dense layer and one with experts. It runs the real forward pass.
import type { NamedOperation } from '../../src/addon/ops.js';
import type { Device, Extent } from '../../src/addon/types.js';
import { randomBlocks } from '../../src/gguf/random-blocks.js';
import { forward } from '../../src/model/forward.js';
import type { StepLimits } from '../../src/model/limits.js';
import { type Model, openModel } from '../../src/model/model.js';
import { planShard, type ShardPlan } from '../../src/model/shard-plan.js';
import { RankTensors } from '../../src/worker/rank-tensors.js';
import { readSpec } from '../../test/support/conformance/model-spec.js';
import { writeModel } from '../../test/support/conformance/synth-model.js';
import { Random } from '../../test/support/random.js';
import { encodeStep } from '../../test/support/steps.js';

export const RANKS = 8;
export const CONTEXT = 4096;
export const EXPERT_LAYER = 'blk.1.';
/** Up to here each row is a sequence that decodes. Past it, the rows are the end of one prompt. */
export const MAX_DECODING_ROWS = 256;
const PAGE_SIZE = 64;

/** Writes the headers alone: the weights are holes. */
export function writeHeaders(path: string): void {
  const spec = readSpec('plan-glm5-full');
  const metadata = { ...spec.metadata, block_count: 2, leading_dense_block_count: 1, nextn_predict_layers: 0 };
  const types = { 'blk\\.1\\.ffn_down_exps': 'Q5_K', ...spec.types };
  writeModel({ ...spec, metadata, types }, path, true);
}

export const sequencesOf = (rows: number): number => (rows > MAX_DECODING_ROWS ? 1 : rows);

export function stepOf(rowCount: number): Int32Array {
  const random = new Random(rowCount);
  const sequences = sequencesOf(rowCount);
  const rows = Array.from({ length: rowCount }, (_, row) => ({
    token: random.below(10_000),
    ...(sequences > 1 ? { sequence: row, position: CONTEXT - 1 } : { sequence: 0, position: CONTEXT - rowCount + row }),
  }));
  const outputs = Array.from({ length: sequences }, (_, i) => ({
    row: rowCount - sequences + i,
    temperature: 1,
    topP: 0.95,
  }));
  return encodeStep({ rows, outputs });
}

export class RankShare {
  readonly model: Model;
  readonly plan: ShardPlan;
  readonly tensors: RankTensors;
  readonly limits: StepLimits;
  readonly operations: readonly NamedOperation[];
  private readonly random = new Random(1);

  /** With no `rank` the device is in no process group, and works on rank 0's share as if that were all. */
  constructor(
    readonly device: Device,
    path: string,
    rowCounts: readonly number[],
    rank?: number,
  ) {
    const sequences = Math.max(...rowCounts.map(sequencesOf));
    const words = { stepWords: 1 << 16, resultWords: 1 << 16 };
    const rows = Math.max(...rowCounts);
    const paging = { pageSize: PAGE_SIZE, dcp: 1, gatheredPages: 0, length: CONTEXT };
    this.limits = { rows, outputs: sequences, sequences, ...words, ...paging };
    this.model = openModel(path);
    const plan = planShard(this.model, { rank: rank ?? 0, ranks: RANKS });
    this.plan = rank === undefined ? { ...plan, firstToken: plan.firstToken.slice(0, 2) } : plan;
    this.tensors = new RankTensors(device, this.model, plan, this.limits);
    this.tensors.allocateCache(sequences * CONTEXT);
    const pages = Array.from({ length: (sequences * CONTEXT) / PAGE_SIZE }, (_, page) => page);
    device.write(this.tensors.buffer('pageTable'), Int32Array.from(this.random.shuffled(pages)));
    const settings = { pageSize: PAGE_SIZE, logprobsMode: 'raw_logprobs', sparse: true } as const;
    this.operations = forward(this.model, this.plan, this.tensors, settings);
  }

  /** Random weights and keys, so that rows differ in their experts and in the keys that they select. */
  fill(): void {
    for (const [name, { form, shape, tensor }] of this.plan.weights) {
      const values = shape.rows * shape.cols;
      if (form === 'floats') {
        const floats = this.random.floats(values, shape.rows > 1 ? shape.cols ** -0.5 : 0.01);
        this.device.write(this.tensors.buffer(name), name.endsWith('norm') ? floats.map((value) => value + 1) : floats);
        continue;
      }
      const group = randomBlocks({ type: tensor.type, values, seed: name, spread: shape.cols ** -0.5 });
      this.device.load(this.tensors.matrix(name), Buffer.alloc(group.length * shape.groups, group));
    }
    for (const cache of this.tensors.paged.filter(({ format }) => format === 'f16')) {
      const sequence = this.random.floats(CONTEXT * cache.width);
      for (let first = 0; first < cache.rows; first += CONTEXT) this.device.write(cache, sequence, first);
    }
  }

  /** Puts a step in place for operations that are run one by one. */
  begin(rows: number): Extent {
    const words = new Int32Array(this.limits.stepWords);
    words.set(stepOf(rows));
    this.device.write(this.tensors.buffer('step'), words);
    return { rows, outputs: sequencesOf(rows), longest: CONTEXT };
  }
}
