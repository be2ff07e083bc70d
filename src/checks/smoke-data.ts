// The buffers of one smoke case on one device. They are seeded, so every device gets the same data.
import type { DraftState, Paging } from '../addon/ops.js';
import { type BufferFormat, type Device, type DeviceBuffer, FP8_BLOCK, type Matrix } from '../addon/types.js';
import { Carried } from '../channel/layout.js';
import { defaultOutput, encodeBans, encodeLogitBias, StepWriter } from '../channel/step-writer.js';
import { tameBlocks } from '../gguf/block-exponents.js';
import { bytesOf, type TensorType } from '../gguf/tensor-types.js';
import type { Row, Values } from './context.js';
import { indices } from './formulas.js';
import { Noise } from './noise.js';

export const STEP_WORDS = 256;
export const OUTPUTS = 2;
/** Of a hidden state. */
export const WIDTH = 64;
/** The indexer's. */
export const TOP_K = 24;
/** In keys. With pools it has that many times the tokens. */
export const PAGE_SIZE = 16;
const PROMPT_TOKENS = 27;

/** Where a step's rows lie. The first decodes at the context's end, and the others are a prompt's, over and over. */
export interface StepShape {
  readonly rows: number;
  readonly context: number;
  readonly promptFrom: number;
  /** How many keys a row that is past that many attends to. */
  readonly selected: number;
}

export class SmokeData {
  readonly noise = new Noise(0);
  readonly pageSize: number;
  readonly slots: number;
  readonly rows: readonly Row[];
  /** What is compared: whole buffers, or the rows that are specified. */
  readonly outputs = new Map<DeviceBuffer, readonly number[]>();
  /** Those of `outputs` whose rows may come in any order. */
  readonly unordered = new Set<DeviceBuffer>();
  gatheredPages = 0;
  /** Both sequences have these pages. */
  private readonly pages: readonly number[];
  private readonly buffers: DeviceBuffer[] = [];

  /** The CPU reference has no `rank`: it works alone, so in a collective it does the part of every rank. */
  constructor(
    readonly device: Device,
    readonly shape: StepShape,
    readonly ranks: number,
    readonly rank?: number,
    readonly poolSize: number = 1,
  ) {
    this.pageSize = PAGE_SIZE * poolSize;
    const pageCount = Math.ceil(shape.context / this.pageSize);
    this.slots = pageCount * this.pageSize;
    this.pages = indices(pageCount).map((index) => (index + pageCount - 1) % pageCount);
    this.rows = indices(shape.rows).map((row) => {
      const position = row === 0 ? shape.context - 1 : shape.promptFrom + ((row - 1) % PROMPT_TOKENS);
      const slot =
        (this.pages[Math.floor(position / this.pageSize)] as number) * this.pageSize + (position % this.pageSize);
      return { token: (7 * row + 3) % 32, position, sequence: row === 0 ? 1 : 0, slot };
    });
  }

  /**
   * `real` with the `given` fields, and new buffers for all the others. Each has the real one's format and, unless `width`
   * is given, its width. The field's name says what it holds: an `output` or a cache is compared, a weight, bias or
   * norm is one random row, and any other has a random row for each of the step's.
   */
  like<T extends object>(real: T, given: Partial<T> = {}, width?: number, path: string = ''): T {
    const copy = (name: string, value: unknown): unknown => {
      if (typeof value !== 'object' || name in given) return value;
      if (name === 'paging') return this.paging();
      if (name === 'rows') return this.paging().rows;
      if (name === 'step') return this.step();
      if (!Object.hasOwn(value as object, 'format')) return this.like(value as object, {}, width, name);
      const { format, width: own } = value as DeviceBuffer;
      if (name === 'cosSin') return this.cosSin(own);
      if (name === 'cache' || name === 'tokenCache') return this.output(format, own, this.slots);
      if (name === 'output') return this.output(format, width ?? own);
      const isVector = /weight$|bias|norms|frequencies/i.test(path + name);
      return this.random(format, width ?? own, isVector ? 1 : this.shape.rows);
    };
    return {
      ...Object.fromEntries(Object.entries(real).map(([name, value]) => [name, copy(name, value)])),
      ...given,
    } as T;
  }

  holding(format: BufferFormat, width: number, values: Values): DeviceBuffer {
    const buffer = this.zeros(format, width, width > 0 ? values.length / width : undefined);
    this.device.write(buffer, values);
    return buffer;
  }

  ints(width: number, values: Iterable<number>): DeviceBuffer {
    return this.holding('i32', width, Int32Array.from(values));
  }

  zeros(format: BufferFormat, width: number, rows: number = this.shape.rows): DeviceBuffer {
    const buffer = this.device.createBuffer({ format, rows, width });
    this.buffers.push(buffer);
    return buffer;
  }

  random(format: BufferFormat, width: number, rows: number = this.shape.rows, spread: number = 1): DeviceBuffer {
    return this.holding(format, width, this.noise.floats(rows * width, spread));
  }

  /** A collective's input: this rank's values, or for the CPU reference those of every rank. */
  shares(count: number, spread: number = 1): Float32Array[] {
    return indices(this.ranks)
      .map(() => this.noise.floats(count, spread))
      .filter((_, rank) => rank === (this.rank ?? rank));
  }

  compared(buffer: DeviceBuffer, rows: readonly number[] = indices(buffer.rows)): DeviceBuffer {
    this.outputs.set(buffer, rows);
    return buffer;
  }

  output(format: BufferFormat, width: number, rows?: number): DeviceBuffer {
    return this.compared(this.zeros(format, width, rows));
  }

  /** From -2 to 2. Sums of their products are exact on any device, so ties fall the same way. */
  whole(format: BufferFormat, width: number, rows: number = this.shape.rows): DeviceBuffer {
    return this.holding(format, width, this.noise.floats(rows * width).map(Math.round));
  }

  /** As `whole`, but with every third block doubled, so that an FP8 cache's scales differ. */
  keysLike({ format, width }: DeviceBuffer, poolSize: number = 1): DeviceBuffer {
    return this.holding(format, width, this.keys(this.slots / poolSize, width));
  }

  keys(slots: number, width: number): Float32Array {
    const values = this.noise.floats(slots * width);
    for (let i = 0; i < values.length; i++)
      values[i] = Math.round(values[i] as number) * (Math.floor(i / FP8_BLOCK) % 3 === 0 ? 2 : 1);
    return values;
  }

  matrix(type: TensorType, groups: number, rows: number, cols: number): Matrix {
    return this.filled(type, this.device.createMatrix({ type: type.id, groups, rows, cols }));
  }

  filled(type: TensorType, matrix: Matrix): Matrix {
    const blocks = this.noise.bytes(bytesOf(type, matrix.groups * matrix.rows * matrix.cols));
    tameBlocks(type, blocks);
    this.device.load(matrix, blocks);
    return matrix;
  }

  /** With the rows as `begin_step` lays them out. */
  paging(): Paging {
    const rows = this.ints(4, this.rows.flatMap(Object.values));
    return { rows, pageTable: this.ints(this.pages.length, [...this.pages, ...this.pages]), pageSize: this.pageSize };
  }

  /** Multiples of a right angle, which keep whole numbers whole. */
  cosSin(width: number): DeviceBuffer {
    const angles = indices((this.shape.rows * width) / 2).map(() => (this.noise.below(4) * Math.PI) / 2);
    const values = angles.flatMap((angle) => [Math.cos(angle), Math.sin(angle)]).map(Math.round);
    return this.holding('f32', width, Float32Array.from(values));
  }

  /** A greedy output whose best token is banned, and one that goes through the penalties, top-k and sampling. */
  step(draftPasses: number = 0, gathered: readonly number[] = []): DeviceBuffer {
    const { rows } = this.shape;
    const writer = new StepWriter({ rows, outputs: OUTPUTS, stepWords: STEP_WORDS, resultWords: STEP_WORDS });
    for (const { token, position, sequence } of this.rows) writer.addRow(token, position, sequence, token + 1);
    writer.addPage(0, 0, this.pages[0] as number);
    const logitBias = encodeLogitBias(new Map([5, 6].map((token) => [token, 100 - 10 * token])));
    writer.addOutput(0, { ...defaultOutput(), topCount: 1, logitBias, bans: encodeBans([{ token: 5, phrase: [] }]) });
    writer.addOutput(rows - 1, { ...defaultOutput(), temperature: 0.8, topK: 8, presencePenalty: 1, seedLow: 1 });
    if (draftPasses > 0) writer.addDraft(0, draftPasses, false);
    if (gathered.length > 0) writer.gather(gathered, 1);
    const words = new Int32Array(STEP_WORDS);
    writer.finish(words);
    return this.ints(STEP_WORDS, words);
  }

  /** A step whose last sequence drafts. Its results hold each word's index. */
  draftState(): DraftState {
    const paging = this.paging();
    return {
      step: this.compared(this.step(2)),
      paging: { ...paging, rows: this.compared(paging.rows) },
      tokenCache: this.output('i32', 1, this.slots),
      results: this.compared(this.ints(STEP_WORDS, indices(STEP_WORDS))),
      sampleRows: this.output('i32', 4),
      sources: this.output('i32', 1),
      carried: this.output('i32', Carried.size, paging.pageTable.rows),
    };
  }

  release(): void {
    for (const buffer of this.buffers) this.device.release(buffer);
  }
}
