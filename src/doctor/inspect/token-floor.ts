// The least time that one stream's token can take: what a rank reads, and what a sharded cache has it exchange.
import { LINK_RATE } from '../../model/expert-offload.js';
import { cacheBytesPerToken, cacheShardsOf, canShardCache, rowBytes, stateBytes } from '../../model/memory.js';
import type { Model } from '../../model/model.js';

/** The seconds of one hop over PCIe. */
const LINK_LATENCY = 1e-6;

interface Setup {
  readonly ranks: number;
  readonly dcp: number;
  readonly length: number;
  readonly weightBytes: number;
  readonly bandwidth: number;
}

export function tokenFloor(model: Model, { ranks, dcp, length, weightBytes, bandwidth }: Setup): number {
  // A recurrent state is read and written.
  const fixedBytes =
    weightBytes + 2 * stateBytes(model, ranks, { sequences: 0, recurrent: { snapshots: 1, drafts: 0 } });
  if (!canShardCache(model)) return (fixedBytes + length * cacheBytesPerToken(model, ranks)) / bandwidth;
  const { cacheFormat: format } = model.options;
  const { maxHeads = 0 } = cacheShardsOf(model, { rank: 0, ranks }, dcp) ?? {};
  const exchange = (bytes: number): number => (dcp > 1 ? LINK_LATENCY + ((dcp - 1) * bytes) / LINK_RATE : 0);
  // With the whole cache, the ranks under one PCIe switch share the indexer's scan.
  const scanners = dcp > 1 ? dcp : ranks >= 4 && ranks % 2 === 0 ? ranks / 2 : ranks;
  let seconds = fixedBytes / bandwidth;
  for (const { attention, indexer } of model.config.layers) {
    if (attention.kind !== 'mla') continue;
    const width = attention.kvLoraRank + attention.qkRopeDim;
    const keys = indexer && indexer.selection !== 'none' ? Math.min(length, indexer.topK) : length;
    seconds += (keys * rowBytes({ format, width })) / dcp / bandwidth + 2 * exchange(2 * maxHeads * width);
    if (indexer?.selection !== 'own' || keys === length) continue;
    const { headDim, poolSize = 1 } = indexer;
    seconds +=
      ((length / poolSize) * rowBytes({ format, width: headDim })) / scanners / bandwidth +
      exchange((8 * keys) / poolSize);
  }
  return seconds;
}
