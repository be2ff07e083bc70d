// What the doctor can ask of a rank. Arguments and results are cloned between the processes.
import type { NamedOperation } from '../../addon/ops.js';
import type { DeviceBuffer, Extent, Program } from '../../addon/types.js';
import { resultWordsOf } from '../../channel/layout.js';
import { ownSlotOf, readRows, type Values } from '../../checks/context.js';
import { findBrokenLinks } from '../../checks/links.js';
import { Noise } from '../../checks/noise.js';
import { findBrokenKernel } from '../../checks/self-check.js';
import type { RankSettings, RankSummary } from '../../worker/rank-types.js';
import { progressReporter } from '../../worker/run.js';
import { loadShard, openRankDevice, type RankDevice, type Shard } from '../../worker/shard.js';
import type { RankProgram } from '../operations/placement.js';
import { type CheckTask, checkOnRank, type Verdict } from '../operations/rank-check.js';
import { ReferenceFile } from '../reference/file.js';
import { ReferenceModel } from '../reference/model.js';
import { readBackWeights, type WeightsReport } from './read-back.js';

export class OpenRank {
  private opened: RankDevice | undefined;
  private loaded: Shard | undefined;
  private readonly file = new ReferenceFile();
  private readonly singleOpPrograms = new Map<NamedOperation, Program>();

  constructor(private readonly settings: RankSettings) {}

  /** Opens the device, and gives the ranks whose data does not arrive here. */
  open(): { description: string; badSenders: number[] } {
    this.opened = openRankDevice(this.settings);
    const badSenders = findBrokenLinks(this.opened.device, this.settings.tpGroup);
    return { description: this.opened.device.describe(), badSenders };
  }

  load(): RankSummary {
    this.loaded = loadShard(this.settings, this.rankDevice, progressReporter());
    return this.loaded.rank.summary;
  }

  checkWeights(): WeightsReport {
    return readBackWeights(this.rankDevice.device, this.shard, this.settings);
  }

  /** The check that every start makes. */
  checkKernels(): string | undefined {
    const { settings } = this;
    return findBrokenKernel(
      this.rankDevice.device,
      settings,
      this.shard.passes(settings.limits.length, true).everyOperation,
    );
  }

  program({ longest, gathered }: Extent): RankProgram {
    const { plan, tensors, passes } = this.shard;
    const matrices = [...plan.weights].filter(([, { form }]) => form !== 'floats');
    return {
      operations: passes(longest, gathered !== undefined).operations,
      matrixNames: new Map(matrices.map(([name]) => [tensors.matrix(name).id, name])),
    };
  }

  /** Puts a step where `begin_step` reads it. */
  placeStep(step: Int32Array): void {
    const buffer = this.shard.tensors.buffer('step');
    const words = new Int32Array(buffer.width);
    words.set(step);
    this.rankDevice.device.write(buffer, words);
  }

  /** Runs one operation of the step's program by itself. */
  checkOperation(index: number, task: CheckTask): Verdict {
    const [{ device }, { model, plan, tensors, passes }] = [this.rankDevice, this.shard];
    const operation = passes(task.extent.longest, task.extent.gathered !== undefined).operations[
      index
    ] as NamedOperation;
    const program = this.singleOpPrograms.get(operation) ?? device.compile([operation]);
    this.singleOpPrograms.set(operation, program);
    const floats = [...plan.weights].filter(([, { form }]) => form === 'floats');
    const names = new Map(floats.map(([name]) => [tensors.buffer(name).id, name]));
    return checkOnRank(device, new ReferenceModel(model, this.file), names, task, () =>
      device.run(program, task.extent),
    );
  }

  /** As the server runs it. */
  runStep(step: Int32Array): Int32Array {
    const results = new Int32Array(resultWordsOf(step));
    this.shard.rank.submit(step);
    this.shard.rank.collect(results);
    return results;
  }

  readRows(buffer: DeviceBuffer, rows: readonly number[]): Values[] {
    return rows.map((row) => readRows(this.rankDevice.device, buffer, row, 1));
  }

  readBlock(buffer: DeviceBuffer, rows: number): Values {
    return readRows(this.rankDevice.device, buffer, 0, rows);
  }

  /** For each cache, the keys in those of the slots that the rank holds. */
  readKeys(slots: readonly number[]): Values[][] {
    const own = slots.flatMap((slot) => this.ownSlot(slot) ?? []);
    return this.keyCaches.map((cache) => this.readRows(cache, own));
  }

  /**
   * Fills the KV cache with synthetic keys, so that a step far into it needs no long prompt. In every cache, each of `slots`
   * becomes a real key with each value scaled at random: distinct keys, of the sizes that this model's have.
   */
  fillCache(realKeys: readonly Values[][], slots: readonly number[], height: number): void {
    const caches = this.keyCaches;
    const noise = new Noise(1).floats(slots.length * Math.max(...caches.map(({ width }) => width)));
    for (const [at, cache] of caches.entries()) {
      const [{ width }, reals = []] = [cache, realKeys[at]];
      const keys = this.readBlock(cache, height / this.settings.limits.dcp);
      for (const [index, slot] of slots.entries()) {
        const own = this.ownSlot(slot);
        // Never larger than the real value, which the cache is known to hold.
        const key = reals[index % reals.length]?.map(
          (value, i) => (value * (noise[index * width + i] as number)) / Math.sqrt(3),
        );
        if (key && own !== undefined) keys.set(key, own * width);
      }
      this.rankDevice.device.write(cache, keys);
    }
  }

  private get keyCaches(): DeviceBuffer[] {
    return this.shard.tensors.paged.filter(({ format }) => format !== 'i32');
  }

  private ownSlot(slot: number): number | undefined {
    const { limits, tpGroup } = this.settings;
    return ownSlotOf(
      { count: limits.dcp, index: tpGroup.rank % limits.dcp, pageSize: limits.pageSize / limits.dcp },
      slot,
    );
  }

  private get rankDevice(): RankDevice {
    if (!this.opened) throw new Error('the device is not open');
    return this.opened;
  }

  private get shard(): Shard {
    if (!this.loaded) throw new Error('the model is not loaded');
    return this.loaded;
  }
}
