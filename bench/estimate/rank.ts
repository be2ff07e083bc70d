// One rank runs the cases under the timing model. Only rank 0 computes: the others run the collectives.
import type { NamedOperation } from '../../src/addon/ops.js';
import type { Device, DeviceBuffer, DeviceOptions } from '../../src/addon/types.js';
import { PENDING_STATE } from '../../src/channel/layout.js';
import { defaultOutput, StepWriter } from '../../src/channel/step-writer.js';
import { indices } from '../../src/checks/formulas.js';
import { stepLimits } from '../../src/engine/planning/step-limits.js';
import { DEFAULT_TUNING } from '../../src/engine/planning/tuning.js';
import { randomBlocks } from '../../src/gguf/random-blocks.js';
import { planExpertOffload } from '../../src/model/expert-offload.js';
import { forward, speculate } from '../../src/model/forward.js';
import type { StepLimits } from '../../src/model/limits.js';
import { cacheShardsOf, isRecurrent } from '../../src/model/memory.js';
import { openModel } from '../../src/model/model.js';
import { withMtp } from '../../src/model/mtp-block.js';
import { planShard, type ShardPlan } from '../../src/model/shard-plan.js';
import { RankTensors } from '../../src/worker/rank-tensors.js';
import { type TimingRecord, timeWork } from '../../test/support/emulator/timing.js';
import { openCuda } from '../../test/support/kernels.js';
import { Random } from '../../test/support/random.js';
import type { RankContext } from '../../test/support/ranks.js';
import { type Case, isPrefill } from './cases.js';

export type Candidate = Partial<DeviceOptions & { kind: 'cuda' }>;

export interface Job {
  readonly path: string;
  readonly cases: readonly Case[];
  readonly candidate: Candidate;
  readonly dcp: number;
  /** Every routed expert of the trunk lies in host memory. */
  readonly offloads: boolean;
}

export interface StepRecords {
  readonly records: readonly TimingRecord[];
  readonly operations: readonly string[];
}

const BLOCK_SIZE = 64;
/** Decoding steps are planned for the longest context, as a server's graphs are. */
const LENGTH = 202_752;
const COMPUTING_KERNELS =
  'embed,matmul,gate_up,down_,moe_,route,mla_attention,mla_merge_splits,mla_store,indexer,top_k,mtp_,kda_,hyper_norm';

const pagesOf = ({ context, drafts }: Case, dcp: number): number =>
  Math.ceil((context + drafts + 1) / BLOCK_SIZE / dcp);

/** Layers add little to an embedding, so that rows spread over the experts, and rank 0's logits are the largest. */
function spreadOf(name: string, columns: number): number {
  if (name === 'token_embd') return 1;
  return (/attn_output|ffn_down/.test(name) ? 0.05 : name === 'output' ? 5 : 1) / Math.sqrt(columns);
}

/** The routed experts stay zeros, as no branch or address depends on their values. */
function fill(device: Device, plan: ShardPlan, tensors: RankTensors, random: Random): void {
  for (const [name, { form, shape, tensor }] of plan.weights) {
    const values = shape.groups * shape.rows * shape.cols;
    if (form === 'floats') {
      const floats = random.floats(values, shape.rows > 1 ? shape.cols ** -0.5 : 0.01);
      device.write(tensors.buffer(name), name.endsWith('norm') ? floats.map((value) => value + 1) : floats);
    } else if (!name.endsWith('_exps')) {
      const spread = spreadOf(name, shape.cols);
      device.load(tensors.matrix(name), randomBlocks({ type: tensor.type, values, seed: name, spread }));
    }
  }
  // Windows of one sequence of values, so that no two keys are equal.
  const WINDOW = 4096;
  for (const cache of tensors.paged.filter(({ format }) => format === 'f16')) {
    const values = random.floats((WINDOW + 1) * cache.width);
    for (let first = 0; first < cache.rows; first += WINDOW) {
      const rows = Math.min(WINDOW, cache.rows - first);
      device.write(cache, values.subarray(first / WINDOW).subarray(0, rows * cache.width), first);
    }
  }
}

function encode(step: Case, limits: StepLimits): Int32Array {
  const { name, sequences, rows, context, drafts } = step;
  const random = new Random(name.length + sequences);
  const writer = new StepWriter(limits);
  for (let sequence = 0; sequence < sequences; sequence++) {
    for (let position = context - rows; position < context; position++) {
      const row = writer.addRow(random.below(19_000), position, sequence);
      if (position >= context - 1 - drafts) writer.addOutput(row, { ...defaultOutput(), temperature: 1, topP: 0.95 });
    }
    if (drafts > 0) writer.addDraft(drafts, drafts, true);
    if (drafts > 0 && limits.recurrent) writer.setRunState({ source: PENDING_STATE, committedRows: 1, snapshots: [] });
  }
  if (limits.dcp > 1 && isPrefill(step)) writer.gather(indices(pagesOf(step, limits.dcp)), 0);
  const words = new Int32Array(limits.stepWords);
  return words.slice(0, writer.finish(words));
}

const pageOf = (step: Case, sequence: number, index: number, dcp: number): number =>
  (Math.floor(index / dcp) * step.sequences + sequence) * dcp + (index % dcp);

function writePageTable(device: Device, table: DeviceBuffer, step: Case, dcp: number): void {
  const pages = indices(step.sequences).flatMap((sequence) =>
    indices(table.width).map((index) => pageOf(step, sequence, index, dcp)),
  );
  device.write(table, Int32Array.from(pages));
}

/** In a large step, or under a sharded cache, the other ranks would select most keys. So attention is given keys of its own, spread evenly. */
function withOwnSelection(device: Device, operations: NamedOperation[], step: Case, dcp: number): NamedOperation[] {
  const [first] = operations.filter((operation) => operation.kind === 'indexer_top_k');
  const [topK, poolSize, random] = [first?.selection.width as number, first?.poolSize ?? 1, new Random(2)];
  const slots = Int32Array.from({ length: step.sequences * step.rows * topK }, (_, at) => {
    const row = Math.floor(at / topK);
    const keys = step.context - step.rows + (row % step.rows);
    const position = Math.floor((((at % topK) + random.below(256) / 256) * keys) / topK);
    const page = pageOf(step, Math.floor(row / step.rows), Math.floor(position / BLOCK_SIZE), dcp);
    return Math.floor((page * BLOCK_SIZE + (position % BLOCK_SIZE)) / poolSize);
  });
  return operations.map((operation) => {
    if ((operation.kind !== 'mla_attention' && operation.kind !== 'mla_shard_attention') || !operation.selection)
      return operation;
    // With fewer rows than the other ranks' buffers, this rank would pad its steps differently.
    const selection = device.createBuffer({ format: 'i32', rows: operation.selection.rows, width: topK });
    device.write(selection, slots);
    return { ...operation, selection };
  });
}

export function runCases(
  { tpGroup, rank, size }: RankContext,
  { path, cases, candidate, dcp, offloads }: Job,
): StepRecords[] {
  const device = openCuda({ ordinal: rank, tpGroup, ...DEFAULT_TUNING, ...candidate });
  if (rank > 0) process.env.OCTAVO_EMULATOR_SKIP = COMPUTING_KERNELS;
  const maxOf = (of: (step: Case) => number): number => Math.max(...cases.map(of));
  const model = maxOf(({ drafts }) => drafts) > 0 ? withMtp(openModel(path)) : openModel(path);
  const plan = planShard(model, { rank, ranks: size });
  const pageSize = BLOCK_SIZE * dcp;
  const shards = cacheShardsOf(model, { rank, ranks: size }, dcp);
  const shape = { rows: maxOf((step) => step.sequences * step.rows), sequences: maxOf((step) => step.sequences) };
  const recurrent = isRecurrent(model) ? { snapshots: 0, drafts: maxOf(({ drafts }) => drafts) } : undefined;
  const limits = stepLimits(
    { ...shape, recurrent, length: LENGTH, pageSize, dcp },
    plan.firstToken.at(-1) as number,
    true,
  );
  const offload = planExpertOffload(model, plan, { bytes: offloads ? Infinity : 0, layers: 0 });
  const tensors = new RankTensors(device, model, plan, limits, offload);
  tensors.allocateCache(pageSize * maxOf((step) => step.sequences * pagesOf(step, dcp)));
  const random = new Random(1);
  if (rank === 0) fill(device, plan, tensors, random);

  const timed = cases.map((step): StepRecords => {
    const gathers = dcp > 1 && isPrefill(step);
    const settings = { pageSize, logprobsMode: 'raw_logprobs', sparse: true, shards, gathers } as const;
    const trunk = forward(model, plan, tensors, settings);
    const drafting = step.drafts > 0 ? speculate(model, plan, tensors, settings) : [];
    const selects = (step.sequences * step.rows >= 8 || dcp > 1) && rank === 0;
    const program = device.compile([...(selects ? withOwnSelection(device, trunk, step, dcp) : trunk), ...drafting]);
    writePageTable(device, tensors.buffer('pageTable'), step, dcp);
    if (shards) writePageTable(device, tensors.buffer('ownPageTable'), step, 1);
    // The drafts that the last step accepted are replayed.
    const committed = step.context - step.rows - Math.round(step.tokens - 1);
    if (recurrent && step.drafts > 0) device.write(tensors.buffer('committed'), Int32Array.of(committed));
    const run = (): void => {
      device.submit(program, encode(step, limits), true);
      device.collect(new Int32Array(limits.resultWords));
    };
    tpGroup.exchange(0);
    const records = timeWork(run, isPrefill(step) ? 'prefill' : 'decode');
    return { records, operations: device.operationTimes().map(({ name }) => name) };
  });
  tpGroup.exchange(0);
  device.close();
  return timed;
}
