// What a GPU really has free, which only a rank that has opened it can know. Every rank calls these together.
import type { Device, ProcessGroup } from '../addon/types.js';
import { CacheTooSmallError, UserError } from '../errors.js';
import { GIB, inUnits, MIB } from '../units.js';
import type { RankSettings } from './rank-types.js';

/** The driver rounds a large allocation up to a multiple of this. */
const ALLOCATION_GRAIN = 2 * MIB;

export class GpuMemory {
  /** How many ranks use this GPU. */
  private readonly sharers: number;

  constructor(
    private readonly device: Device,
    private readonly tpGroup: ProcessGroup,
    private readonly ordinal: number,
  ) {
    this.sharers = tpGroup.exchange(ordinal).filter((other) => other === ordinal).length;
  }

  /** Call before allocating: a failed allocation would say far less. */
  require(bytes: number): void {
    const { free, total } = this.measure();
    if (bytes * this.sharers <= free) return;
    throw new UserError(
      `the model does not fit: it needs ${inUnits(bytes * this.sharers)} on GPU ${this.ordinal}, where ${inUnits(free)} ` +
        `of ${inUnits(total)} is free; stop what else uses that GPU, use more GPUs with --tp, or raise --cpu-offload-gb`,
    );
  }

  /** The bytes that `allocate` takes of the GPU, for each rank on it. */
  takenBy(allocate: () => void): number {
    const before = this.measure().free;
    allocate();
    return Math.max(0, Math.round((before - this.measure().free) / this.sharers));
  }

  /** The cache's pages, the same on every rank, once everything else is allocated. It is made of `buffers` buffers. */
  cachePages({ cache, minPages, limits }: RankSettings, pageBytes: number, buffers: number): number {
    const { free, total } = this.measure();
    // The driver allocates for itself too.
    const forDriver = Math.min(GIB, total / 64);
    const rounding = this.sharers * buffers * ALLOCATION_GRAIN;
    const keptFree = Math.max(forDriver, 'pages' in cache ? 0 : total * (1 - cache.utilization) + rounding);
    const fitting = Math.max(0, Math.floor((free - keptFree) / this.sharers / pageBytes));
    const needed = 'pages' in cache ? cache.pages : minPages;
    if (fitting < needed) {
      throw new ('pages' in cache ? UserError : CacheTooSmallError)(
        `a cache of ${needed * limits.pageSize} tokens does not fit on GPU ${this.ordinal}: beside the model, ` +
          `${inUnits(free)} is free and ${inUnits(keptFree)} has to stay so, which leaves room for ${fitting * limits.pageSize}; ` +
          'see --max-model-len, --gpu-memory-utilization and --kv-cache-memory-bytes',
      );
    }
    return Math.min(...this.tpGroup.exchange('pages' in cache ? cache.pages : Math.min(fitting, cache.maxPages)));
  }

  /** Between barriers, so that ranks which share a GPU do not allocate while another looks. */
  private measure(): { free: number; total: number } {
    this.tpGroup.exchange(0);
    const memory = this.device.memory();
    this.tpGroup.exchange(0);
    return memory;
  }
}
