// Rank 0's share of a model, with random weights and keys, alone on a device. It runs the real forward pass.
import type { NamedOperation } from '../../addon/ops.js';
import type { Device, DeviceBuffer, Extent, Matrix, Program } from '../../addon/types.js';
import { OutputStatus } from '../../channel/layout.js';
import { ResultReader } from '../../channel/result-reader.js';
import { defaultOutput, StepWriter } from '../../channel/step-writer.js';
import { Noise } from '../../checks/noise.js';
import { stepLimits } from '../../engine/planning/step-limits.js';
import { UserError } from '../../errors.js';
import { randomBlocks } from '../../gguf/random-blocks.js';
import { forward } from '../../model/forward.js';
import type { StepLimits } from '../../model/limits.js';
import { bufferBytes, fixedBuffers, pagedBuffers, shardBytes } from '../../model/memory.js';
import type { Model } from '../../model/model.js';
import { planShard, type ShardPlan, type WeightShare } from '../../model/shard-plan.js';
import { inUnits } from '../../units.js';
import { RankTensors } from '../../worker/rank-tensors.js';

/** A step whose rows are the last tokens of `sequences` sequences of `context` tokens. */
export interface StepCase {
  readonly rows: number;
  readonly sequences: number;
  readonly context: number;
}

export interface Pass {
  readonly operations: readonly NamedOperation[];
  readonly program: Program;
}

const PAGE_SIZE = 64;

/** Layers add little to a token's embedding, so that rows stay unlike each other and spread over the experts. */
const LAYER_GAIN = 0.05;

const pagesOf = ({ context }: StepCase): number => Math.ceil(context / PAGE_SIZE);

function spreadOf(name: string, { shape }: WeightShare): number {
  if (name === 'token_embd') return 1;
  return (/attn_output|ffn_down/.test(name) ? LAYER_GAIN : 1) / Math.sqrt(shape.cols);
}

export class GeneratedRank {
  readonly weightBytes: number;
  private readonly plan: ShardPlan;
  private readonly limits: StepLimits;
  private readonly tensors: RankTensors;
  private readonly tokens: number;
  private readonly passes = new Map<boolean, Pass>();
  private readonly noise = new Noise(1);
  private readonly filled = new Map<string, DeviceBuffer | Matrix>();
  private readonly results: Int32Array;

  constructor(
    readonly device: Device,
    private readonly model: Model,
    ranks: number,
    cases: readonly StepCase[],
    free: number,
  ) {
    const maxOf = (size: (step: StepCase) => number): number => Math.max(...cases.map(size));
    const plan = planShard(model, { rank: 0, ranks });
    // Its own tokens are all that it can sample from.
    this.plan = { ...plan, firstToken: plan.firstToken.slice(0, 2) };
    const shape = {
      rows: maxOf(({ rows }) => rows),
      sequences: maxOf(({ sequences }) => sequences),
      length: maxOf(({ context }) => context),
      pageSize: PAGE_SIZE,
    };
    this.tokens = plan.firstToken[1] as number;
    this.limits = stepLimits(shape, this.tokens);
    this.results = new Int32Array(this.limits.resultWords);
    const slots = PAGE_SIZE * maxOf((step) => step.sequences * pagesOf(step));
    this.weightBytes = shardBytes(plan);
    const needed =
      this.weightBytes + bufferBytes([...fixedBuffers(model, plan, this.limits), ...pagedBuffers(model, plan, slots)]);
    if (needed > free) {
      throw new UserError(
        `this share needs ${inUnits(needed)}, and ${device.describe()} has ${inUnits(free)} free: lower --layers`,
      );
    }
    this.tensors = new RankTensors(device, model, plan, this.limits);
    this.tensors.allocateCache(slots);
    for (const [name, share] of plan.weights) this.fillWeight(name, share);
    for (const cache of this.tensors.paged) {
      if (cache.format === 'i32') continue;
      this.fillOnce(cache, 'keys', () => device.write(cache, this.noise.floats(cache.rows * cache.width)));
    }
  }

  passFor({ context }: StepCase): Pass {
    const sparse = context > (this.model.topK ?? context);
    let pass = this.passes.get(sparse);
    if (!pass) {
      const settings = { pageSize: PAGE_SIZE, logprobsMode: 'raw_logprobs', sparse } as const;
      const operations = forward(this.model, this.plan, this.tensors, settings);
      pass = { operations, program: this.device.compile(operations) };
      this.passes.set(sparse, pass);
      const { failure } = this.device.captureGraphs([...this.passes.values()].map(({ program }) => program));
      if (failure) throw new UserError(`${this.device.describe()} cannot make the steps' graphs: ${failure}`);
    }
    return pass;
  }

  /** Gives the case's sequences their pages, and runs one step, which leaves real values in every buffer. */
  enter(step: StepCase): Extent {
    const table = this.tensors.buffer('pageTable');
    const pages = new Int32Array(step.sequences * table.width);
    for (let page = 0; page < step.sequences * pagesOf(step); page++) {
      pages[(page % step.sequences) * table.width + Math.floor(page / step.sequences)] = page;
    }
    this.device.write(table, pages);
    this.timeSteps(step, 1);
    return { rows: step.rows, outputs: step.sequences, longest: step.context };
  }

  /** The mean seconds of `count` steps with new tokens. Each is queued before the last one ends, as the server does. */
  timeSteps(step: StepCase, count: number): number {
    const { device, results } = this;
    const { program } = this.passFor(step);
    const steps = Array.from({ length: count }, () => this.encode(step));
    const start = performance.now();
    device.submit(program, steps[0] as Int32Array);
    for (const next of steps.slice(1)) {
      device.submit(program, next);
      device.collect(results);
    }
    device.collect(results);
    const seconds = (performance.now() - start) / 1000 / count;
    const reader = new ResultReader(steps.at(-1) as Int32Array, results);
    for (let output = 0; output < reader.outputCount; output++) {
      if (reader.status(output) !== OutputStatus.ok) throw new Error('a step gave logits that are not finite');
    }
    return seconds;
  }

  private encode({ rows, sequences, context }: StepCase): Int32Array {
    const writer = new StepWriter(this.limits);
    for (let sequence = 0; sequence < sequences; sequence++) {
      for (let position = context - rows / sequences; position < context; position++) {
        writer.addRow(this.noise.below(this.tokens), position, sequence);
      }
      writer.addOutput(writer.rowCount - 1, { ...defaultOutput(), temperature: 1, topP: 0.95 });
    }
    const words = new Int32Array(this.limits.stepWords);
    return words.slice(0, writer.finish(words));
  }

  private fillWeight(name: string, share: WeightShare): void {
    const { device, tensors } = this;
    const { groups, rows, cols } = share.shape;
    const role = name.replace(/^blk\.\d+\./, '');
    const spread = spreadOf(name, share);
    if (share.form === 'floats') {
      const floats = (): Float32Array =>
        rows > 1 ? this.noise.floats(rows * cols, spread) : new Float32Array(cols).fill(name.endsWith('.bias') ? 0 : 1);
      this.fillOnce(tensors.buffer(name), role, () => device.write(tensors.buffer(name), floats()));
      return;
    }
    const blocks = { type: share.tensor.type, values: groups * rows * cols, seed: role, spread };
    const scales = share.shape.scaled ? new Float32Array(groups).fill(1) : undefined;
    this.fillOnce(tensors.matrix(name), role, () => device.load(tensors.matrix(name), randomBlocks(blocks), scales));
  }

  /** Later layers copy an earlier one's values on the device, which takes seconds where making them takes minutes. */
  private fillOnce(target: DeviceBuffer | Matrix, role: string, fill: () => void): void {
    const key = JSON.stringify({ ...target, id: role });
    const earlier = this.filled.get(key);
    if (earlier) this.device.copy(target, earlier);
    else fill();
    this.filled.set(key, earlier ?? target);
  }
}
