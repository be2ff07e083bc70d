// What the server's main thread owns of the prefix cache's tiers: the host tier's memory, which so outlives the workers,
// and the disk's folder.
import { createHash } from 'node:crypto';
import { closeSync } from 'node:fs';
import { loadAddon } from '../../addon/load.js';
import { inUnits, MIB } from '../../units.js';
import type { OffloadPlan } from '../planning/offload.js';
import type { EnginePlan } from '../planning/plan.js';
import type { OffloadSettings } from '../scheduler/offload/types.js';
import type { Notify } from '../types.js';
import { DiskStore } from './disk-store.js';

/** For the blocks that the disk's jobs in flight hold. */
const DISK_BUFFER_BYTES = 128 * MIB;

/** The weights, the block's layout, and the arithmetic that filled it. */
function identityOf({ files, devices: [device], config }: EnginePlan, { layout, blockSize }: OffloadPlan): string {
  const arithmetic = device?.kind === 'cpu' ? device.operands : 'cuda';
  const pattern = config.model.hfOverrides?.indexPattern;
  const parts = [files?.identity, layout, blockSize, arithmetic, ...(pattern ? [JSON.stringify(pattern)] : [])];
  return createHash('sha256').update(parts.join('\n')).digest('hex');
}

export class Tiers {
  private constructor(
    readonly plan: OffloadPlan & { readonly fd: number },
    readonly settings: OffloadSettings,
    readonly disk: DiskStore | undefined,
  ) {}

  /** The host tier takes memory only as it fills. */
  static async open(engine: EnginePlan, offload: OffloadPlan, notify: Notify): Promise<Tiers> {
    const { blockSize, blockBytes, hostBlocks, snapshotPieces } = offload;
    const plan = { ...offload, fd: loadAddon().createRegion(hostBlocks * blockBytes) };
    const identity = identityOf(engine, offload);
    const store = offload.disk && new DiskStore(offload.disk.folder, plan, identity, notify);
    const disk = await store?.open(offload.disk?.bytes).catch((error: unknown) => {
      closeSync(plan.fd);
      throw error;
    });
    const maxDiskJobs = Math.max(4, Math.min(128, Math.floor(DISK_BUFFER_BYTES / blockBytes)));
    return new Tiers(plan, { blockSize, hostBlocks, snapshotPieces, identity, maxDiskJobs, disk }, store);
  }

  describe(): string {
    const { blockSize, blockBytes, hostBlocks } = this.plan;
    const size = (blocks: number): string => `${blocks * blockSize} tokens (${inUnits(blocks * blockBytes)})`;
    const onDisk = this.settings.disk ? `, and ${size(this.settings.disk.slots)} in ${this.plan.disk?.folder}` : '';
    return `the prefix cache keeps ${size(hostBlocks)} in host memory${onDisk}`;
  }

  async close(): Promise<void> {
    await this.disk?.idle();
    closeSync(this.plan.fd);
  }
}
