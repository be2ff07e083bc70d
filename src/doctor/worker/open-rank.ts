// What the doctor can ask of a rank. Arguments and results are cloned between the processes.
import type { NamedOperation } from '../../addon/ops.js';
import type { DeviceBuffer, Extent, Program } from '../../addon/types.js';
import { resultWordsOf } from '../../channel/layout.js';
import { ownSlotOf, readRows, type Values } from '../../checks/context.js';
import { splitRows } from '../../checks/formulas.js';
import { findBrokenLinks } from '../../checks/links.js';
import { Noise } from '../../checks/noise.js';
import { findBrokenKernel } from '../../checks/self-check.js';
import { stateBuffers } from '../../model/memory.js';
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
  private savedState = new Map<DeviceBuffer, Values>();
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

  /** Runs a step, and gives the rank's part of its first outputs' logits. */
  logitsOfStep(step: Int32Array, outputs: number): Values {
    this.runStep(step);
    return readRows(this.rankDevice.device, this.shard.tensors.buffer('logits'), 0, outputs);
  }

  readRows(buffer: DeviceBuffer, rows: readonly number[]): Values[] {
    return rows.map((row) => readRows(this.rankDevice.device, buffer, row, 1));
  }

  /** The rank's part of each of a cache's first pages. */
  readPages(cache: DeviceBuffer, pages: number): Values[] {
    const rows = this.pageRows / this.poolSizeOf(cache);
    return splitRows(readRows(this.rankDevice.device, cache, 0, pages * rows), rows * cache.width);
  }

  /** For each cache, the keys in those of the slots that the rank holds. A pool's goes by its last. */
  readKeys(slots: readonly number[]): Values[][] {
    return this.keyCaches.map((cache) =>
      this.readRows(
        cache,
        this.ownRows(cache, slots).flatMap((row) => row ?? []),
      ),
    );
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
      const keys = readRows(
        this.rankDevice.device,
        cache,
        0,
        height / this.settings.limits.dcp / this.poolSizeOf(cache),
      );
      for (const [index, own] of this.ownRows(cache, slots).entries()) {
        // Never larger than the real value, which the cache is known to hold.
        const key = reals[index % reals.length]?.map(
          (value, i) => (value * (noise[index * width + i] as number)) / Math.sqrt(3),
        );
        if (key && own !== undefined) keys.set(key, own * width);
      }
      this.rankDevice.device.write(cache, keys);
    }
  }

  /** As an earlier sequence would have left it, so that one which starts from that is wrong. */
  spoilState(): void {
    // A replicated one gets the same on every rank, whichever others that rank has.
    for (const buffer of this.stateBuffers)
      if (buffer.format === 'f32') this.rankDevice.device.write(buffer, new Noise(2).floats(buffer.width));
  }

  /** A step moves its sequence's state on, and the doctor runs each twice. */
  saveState(): void {
    this.savedState = new Map(
      this.stateBuffers.map((buffer) => [buffer, readRows(this.rankDevice.device, buffer, 0, 1)]),
    );
  }

  restoreState(): void {
    for (const [buffer, values] of this.savedState) this.rankDevice.device.write(buffer, values);
  }

  private get stateBuffers(): DeviceBuffer[] {
    const { model, plan, tensors } = this.shard;
    const own = stateBuffers(model, plan, this.settings.limits).filter(({ spec }) => spec.per === 'sequence');
    return own.map(({ spec }) => tensors.buffer(spec.name));
  }

  private get keyCaches(): DeviceBuffer[] {
    return this.shard.tensors.paged.filter(({ format }) => format !== 'i32');
  }

  private get pageRows(): number {
    return this.settings.limits.pageSize / this.settings.limits.dcp;
  }

  private poolSizeOf({ id }: DeviceBuffer): number {
    const { model, tensors } = this.shard;
    return model.cache.find(({ name, poolSize }) => poolSize && tensors.buffer(name).id === id)?.poolSize ?? 1;
  }

  private ownRows(cache: DeviceBuffer, slots: readonly number[]): (number | undefined)[] {
    const poolSize = this.poolSizeOf(cache);
    return slots.map((slot) => {
      const own = this.ownSlot(slot);
      return own !== undefined && (own + 1) % poolSize === 0 ? Math.floor(own / poolSize) : undefined;
    });
  }

  private ownSlot(slot: number): number | undefined {
    const { limits, tpGroup } = this.settings;
    return ownSlotOf({ count: limits.dcp, index: tpGroup.rank % limits.dcp, pageSize: this.pageRows }, slot);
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
