// Has the ranks run one step's operations one at a time, each against its reference, and compares the ranks.
import type { Embed, GqaAttention, GqaStoreKv, HeadGroups, Kda, NamedOperation } from '../addon/ops.js';
import type { DeviceBuffer, DeviceOptions } from '../addon/types.js';
import { indices, joined, sum } from '../checks/formulas.js';
import type { Noise } from '../checks/noise.js';
import { CHECKS } from '../checks/table.js';
import { matmulFactor } from '../checks/tolerance.js';
import type { OpCheck } from '../checks/types.js';
import type { LayerSpec } from '../model/layers/decoder.js';
import type { HyperConnectionSpec } from '../model/layers/hyper-connection.js';
import type { KdaSpec } from '../model/layers/kda.js';
import type { MlaSpec } from '../model/layers/mla.js';
import { layerOf } from './findings.js';
import { Placer, ProgramError, type RankProgram, type Share } from './operations/placement.js';
import type { Verdict } from './operations/rank-check.js';
import type { ReferenceModel } from './reference/model.js';
import type { RemoteRanks } from './remote-ranks.js';
import { extentOf, type TestStep } from './steps.js';

export type RankVerdict = Verdict & { readonly rank: number };

/** The first, the last and one at random. The others are only required to be finite, and alike on all ranks. */
const SAMPLED_ROWS = 3;

/** Multiply-adds of a row: GLM-5's MoE takes 226 million. Past this many, a step gets two rows, and a sparse step none. */
const MAX_CHEAP_MACS = 20e6;

function macsPerRow({ op }: Share): number {
  if (op.kind !== 'fused_moe') return 0;
  const { dense, routed } = op;
  const groups = routed ? (routed.experts.width * routed.gate.groups) / (routed.firstUnit.length - 1) : 0;
  return 2 * op.input.width * ((dense?.gate.rows ?? 0) + groups * (routed?.gate.rows ?? 0));
}

/** Marks as wrong each rank whose replicated outputs differ from the majority's. */
function compareRanks(verdicts: readonly RankVerdict[]): void {
  for (const verdict of verdicts) {
    for (const [what, digest] of verdict.digests) {
      const peers = verdicts.filter(({ digests }) => digests.has(what));
      const votes = (of: Verdict): number =>
        peers.filter(({ digests }) => digests.get(what) === of.digests.get(what)).length;
      const [majority] = peers.toSorted((a, b) => votes(b) - votes(a));
      if (digest === majority?.digests.get(what)) continue;
      const why = 'all ranks must hold the same bits, or they choose different experts and keys';
      verdict.complaint ??= { message: `${what} differs from that of rank ${majority?.rank}: ${why}` };
    }
  }
}

export class StepChecker {
  private readonly placer: Placer;
  /** The layer whose indexer ran last. */
  private selectedBy: number | undefined;

  constructor(
    private readonly remote: RemoteRanks,
    private readonly model: ReferenceModel,
    private readonly step: TestStep,
    /** The cache's rows that the step's pages cover. */
    private readonly slots: number,
    programs: readonly RankProgram[],
    private readonly noise: Noise,
  ) {
    this.placer = new Placer(model, programs);
  }

  async check(shares: readonly Share[]): Promise<RankVerdict[]> {
    const { remote, step } = this;
    const first = (shares[0] as Share).op;
    const check = CHECKS[first.kind] as OpCheck;
    const extent = extentOf(step);
    const rowCount = extent[check.over?.(first) ?? 'rows'];
    const isCheap = sum(shares.map(macsPerRow)) <= MAX_CHEAP_MACS;
    const isPruned = first.kind === 'fused_moe' && first.onlyOutputsOf;
    const needed = isPruned ? step.outputs.map(({ row }) => row) : indices(rowCount);
    const sampled = this.noise.sample(needed.length, isCheap ? SAMPLED_ROWS : step.sparse ? 0 : 2);
    const rows = sampled.map((at) => needed[at] as number);
    const placements = this.placer.place(shares);
    this.requireSelection(first);
    const inputs = shares.flatMap(({ rank, op }) => {
      const buffer = check.gathers?.(op);
      return buffer ? remote.call(rank, 'readRows', buffer, rows) : [];
    });
    const factor = matmulFactor(remote.plan.devices[0] as DeviceOptions);
    const common = { extent, rowCount, rows, factor, gathered: await Promise.all(inputs) };
    const wholeCaches = await this.readShardedCaches(shares);
    const verdicts = await Promise.all(
      shares.map(async ({ rank, index, op }, at) => {
        const own = placements.filter((placement) => placement.rank === rank);
        const task = {
          ...common,
          op: this.restate(op, shares.slice(0, at)),
          placements: own,
          wholeCaches: wholeCaches[rank] ?? [],
        };
        return { rank, ...(await remote.call(rank, 'checkOperation', index, task)) };
      }),
    );
    if (!verdicts.some(({ complaint }) => complaint)) compareRanks(verdicts);
    return verdicts;
  }

  /** By rank: its group's. */
  private async readShardedCaches(shares: readonly Share[]): Promise<Float32Array[][]> {
    const { dcp, pageSize } = this.remote.plan.limits;
    const { kind } = (shares[0] as Share).op;
    // Where all rows are gathered, only the gather reads the cache.
    if (dcp === 1 || (this.step.gathered && kind !== 'gather_kv')) return [];
    const pagesOf = async (rank: number, cache: DeviceBuffer): Promise<Float32Array[]> =>
      (await this.remote.call(rank, 'readPages', cache, this.slots / pageSize)) as Float32Array[];
    const held = await Promise.all(
      shares.map(({ rank, op }) => {
        const caches = (CHECKS[op.kind] as OpCheck).sharded?.(op)?.caches ?? [];
        return Promise.all(caches.map((cache) => pagesOf(rank, cache)));
      }),
    );
    return held.map((own, rank) => {
      const group = held.slice(rank - (rank % dcp)).slice(0, dcp);
      return own.map((pages, at) =>
        joined(pages.flatMap((_, page) => group.map((its) => its[at]?.[page] as Float32Array))),
      );
    });
  }

  /** The operation that the reference gets. Fields that a layer could have set wrongly are derived again. */
  private restate(op: NamedOperation, before: readonly Share[]): NamedOperation {
    const { architecture, epsilon, layers } = this.model.config;
    const { attention, ffn, indexer, residual } = layers[layerOf(op.name) ?? 0] as LayerSpec;
    const { scale } = attention as MlaSpec;
    const indexerRopeStyle = architecture === 'deepseek32' ? 'neox' : 'interleaved';
    const total = (sizeOf: (other: never) => number): number => sum(before.map((share) => sizeOf(share.op as never)));
    const headsOf = ({ heads }: GqaStoreKv | GqaAttention): HeadGroups => ({
      ...heads,
      first: total(({ queries }: GqaAttention) => queries.width) / heads.width,
    });
    switch (op.kind) {
      case 'embed':
        return { ...op, firstToken: total(({ table }: Embed) => table.rows) };
      case 'all_reduce_rms_norm':
        return { ...op, epsilon };
      case 'hyper_norm': {
        const { iterations, epsilon: sumEpsilon } = residual as HyperConnectionSpec;
        return {
          ...op,
          epsilon,
          accumulate: op.name !== 'blk.0.attn_norm',
          gates: op.gates && { ...op.gates, iterations, sumEpsilon },
        };
      }
      case 'kda':
        return {
          ...op,
          epsilon,
          gateBound: (attention as KdaSpec).gateBound,
          firstHead: total(({ beta }: Kda) => beta.width),
        };
      case 'fused_moe': {
        const dense = op.dense && { ...op.dense, limit: ffn.kind === 'moe' ? ffn.sharedLimit : ffn.limit };
        return { ...op, dense, routed: op.routed && { ...op.routed, limit: ffn.limit } };
      }
      case 'mla_store_kv':
        return { ...op, epsilon, index: op.index && { ...op.index, ropeStyle: indexerRopeStyle } };
      case 'indexer_top_k':
        return { ...op, ropeStyle: indexerRopeStyle };
      case 'mla_attention':
      case 'mla_shard_attention':
        return { ...op, scale, poolSize: indexer?.poolSize };
      case 'gqa_store_kv':
        return { ...op, heads: headsOf(op), ropeStyle: architecture === 'llama' ? 'interleaved' : 'neox' };
      case 'gqa_attention':
        return { ...op, heads: headsOf(op), scale };
      case 'route':
        return { ...op, ...ffn, kind: op.kind };
      default:
        return op;
    }
  }

  /** An operation that is missing has no check of its own to fail. */
  private requireSelection(op: NamedOperation): void {
    const [{ config, topK = Infinity }, layer = 0] = [this.model.model, layerOf(op.name)];
    if (op.kind === 'indexer_top_k') this.selectedBy = layer;
    if ((op.kind !== 'mla_attention' && op.kind !== 'mla_shard_attention') || extentOf(this.step).longest <= topK)
      return;
    const selectingLayer = config.layers
      .slice(0, layer + 1)
      .findLastIndex(({ indexer }) => indexer?.selection === 'own');
    if (op.selection && this.selectedBy === selectingLayer) {
      const [selected, wanted] = [
        op.selection.width * (op.poolSize ?? 1),
        config.layers[layer]?.indexer?.topK as number,
      ];
      if (selected === wanted - (wanted % (op.poolSize ?? 1))) return;
      throw new ProgramError(`the indexer selects ${selected} tokens, and the model's top-k is ${wanted}`);
    }
    const why = `past ${topK} tokens, attention without it is another model`;
    throw new ProgramError(`the indexer has selected no keys for this layer: ${why}`);
  }
}
