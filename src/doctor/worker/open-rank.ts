// What the doctor can ask of a rank. Arguments and results are cloned between the processes.
import { createHash } from 'node:crypto';
import type { NamedOperation } from '../../addon/ops.js';
import type { DeviceBuffer, Extent, Program } from '../../addon/types.js';
import { resultWordsOf } from '../../channel/layout.js';
import { loadShard, openRankDevice, type RankDevice, type Shard } from '../../worker/rank.js';
import type { RankSettings, RankSummary } from '../../worker/rank-types.js';
import { progressReporter } from '../../worker/run.js';
import { findBrokenKernel } from '../../worker/self-check/kernels.js';
import { findBrokenLinks } from '../../worker/self-check/links.js';
import { Noise } from '../../worker/self-check/noise.js';
import { PlainFile } from '../plain/file.js';
import { type Activated, activate, type GatedUnit } from '../plain/gated.js';
import { PlainModel } from '../plain/model.js';
import { readBackWeights, type WeightsReport } from './read-back.js';

export interface RankProgram {
  readonly operations: readonly NamedOperation[];
  /** The weight that each matrix holds, by the matrix's id. */
  readonly weightNames: ReadonlyMap<number, string>;
}

/** What can be said of a buffer's rows without sending them. */
export interface Survey {
  readonly digest: string;
  readonly nonFinite?: { readonly row: number; readonly column: number; readonly value: number } | undefined;
}

export class OpenRank {
  private opened: RankDevice | undefined;
  private loaded: Shard | undefined;
  private readonly file = new PlainFile();
  private readonly alone = new Map<NamedOperation, Program>();

  constructor(private readonly settings: RankSettings) {}

  /** Opens the device, and gives the ranks whose data does not arrive here. */
  open(): { description: string; unheard: number[] } {
    this.opened = openRankDevice(this.settings);
    const unheard = findBrokenLinks(this.opened.device, this.settings.team);
    return { description: this.opened.device.describe(), unheard };
  }

  load(): RankSummary {
    this.loaded = loadShard(this.settings, this.place, progressReporter());
    return this.loaded.rank.summary;
  }

  checkWeights(): WeightsReport {
    return readBackWeights(this.place.device, this.shard, this.settings);
  }

  /** The check that every start makes. */
  checkKernels(): string | undefined {
    const { settings } = this;
    return findBrokenKernel(this.place.device, settings, this.shard.passes(settings.limits.length).everyOperation);
  }

  program(longest: number): RankProgram {
    const { plan, tensors, passes } = this.shard;
    const matrices = [...plan.weights].filter(([, { form }]) => form !== 'floats');
    return {
      operations: passes(longest).operations,
      weightNames: new Map(matrices.map(([name]) => [tensors.matrix(name).id, name])),
    };
  }

  /** Puts a step where `begin_step` reads it. */
  placeStep(step: Int32Array): void {
    const buffer = this.shard.tensors.buffer('step');
    const words = new Int32Array(buffer.width);
    words.set(step);
    this.place.device.write(buffer, words);
  }

  runOperation(index: number, extent: Extent): void {
    const { device } = this.place;
    const operation = this.shard.passes(extent.longest).operations[index] as NamedOperation;
    const program = this.alone.get(operation) ?? device.compile([operation]);
    this.alone.set(operation, program);
    device.run(program, extent);
  }

  /** As the server runs it. */
  runStep(step: Int32Array): Int32Array {
    const results = new Int32Array(resultWordsOf(step));
    this.shard.rank.submit(step);
    this.shard.rank.collect(results);
    return results;
  }

  read(buffer: DeviceBuffer, first: number, count: number): Float32Array | Int32Array {
    const values = new (buffer.format === 'i32' ? Int32Array : Float32Array)(count * buffer.width);
    this.place.device.read(buffer, values, first);
    return values;
  }

  readRows(buffer: DeviceBuffer, rows: readonly number[]): (Float32Array | Int32Array)[] {
    return rows.map((row) => this.read(buffer, row, 1));
  }

  survey(buffer: DeviceBuffer, rows: readonly number[]): Survey {
    const hash = createHash('sha256');
    let nonFinite: Survey['nonFinite'];
    for (const row of rows) {
      const values = this.read(buffer, row, 1);
      const column = values.findIndex((value) => !Number.isFinite(value));
      if (column >= 0) nonFinite ??= { row, column, value: values[column] as number };
      hash.update(values);
    }
    return { digest: hash.digest('hex'), nonFinite };
  }

  /**
   * Makes up a past for a sequence, so that a step far into it needs no long prompt. In every cache, each of `slots`
   * becomes a real key with each value scaled at random: distinct keys, of the sizes that this model's have.
   */
  inventHistory(realSlots: readonly number[], slots: readonly number[], height: number): void {
    const caches = this.shard.tensors.paged.filter(({ format }) => format !== 'i32');
    const noise = new Noise(1).floats(slots.length * Math.max(...caches.map(({ width }) => width)));
    for (const cache of caches) {
      const { width } = cache;
      const keys = this.read(cache, 0, height);
      for (const [index, slot] of slots.entries()) {
        const real = (realSlots[index % realSlots.length] as number) * width;
        for (let i = 0; i < width; i++) {
          // Never larger than the real value, which the cache is known to hold.
          keys[slot * width + i] = ((keys[real + i] as number) * (noise[index * width + i] as number)) / Math.sqrt(3);
        }
      }
      this.place.device.write(cache, keys);
    }
  }

  /** This process's part of the reference. It reads the file, and nothing that the rank holds. */
  activatePlainly(units: readonly GatedUnit[], input: Float32Array): Activated[] {
    const { rank, size } = this.settings.team;
    const model = new PlainModel(this.shard.model, this.file);
    return units.map((unit) => activate(model, unit, input, { rank, ranks: size }));
  }

  private get place(): RankDevice {
    if (!this.opened) throw new Error('the device is not open');
    return this.opened;
  }

  private get shard(): Shard {
    if (!this.loaded) throw new Error('the model is not loaded');
    return this.loaded;
  }
}
