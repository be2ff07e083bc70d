// The buffers of one small operation on one device. Two benches that are asked for the same things hold the same data.
import type { DraftState, Paging } from '../../addon/ops.js';
import {
  type BufferFormat,
  type Device,
  type DeviceBuffer,
  type Extent,
  FP8_BLOCK,
  type Matrix,
} from '../../addon/types.js';
import { Carried } from '../../channel/layout.js';
import { encodeBans, encodeEdits, plainOutput, StepWriter } from '../../channel/step-writer.js';
import { tameBlocks } from '../../gguf/block-exponents.js';
import { bytesOf, TENSOR_TYPES, type TensorType } from '../../gguf/tensor-types.js';
import type { TpRank } from '../../model/partition.js';
import { Noise } from './noise.js';

const PAGE_SIZE = 16;
export const STEP_WORDS = 256;
export const OUTPUTS = 2;

/** Where a step's rows lie. The first decodes at the context's end, and the others are a prompt's, over and over. */
export interface Scene {
  readonly context: number;
  readonly promptFrom: number;
  /** How many keys a row that is past that many attends to. */
  readonly attended: number;
}

/** The indexer's top-k, in every scene. */
export const TOP_K = 24;
const PROMPT_TOKENS = 27;

/** The prompt crosses top-k. */
export const SHORT: Scene = { context: 40, promptFrom: 12, attended: TOP_K };

/** Enough keys for split-KV in every row, two rounds of its merge in the first, and ranks that share out a selection. */
export const LONG: Scene = { context: 1200, promptFrom: 130, attended: 1088 };

export interface Form {
  readonly name: string;
  readonly height: number;
  readonly scene: Scene;
}

export interface BenchRow {
  readonly token: number;
  readonly position: number;
  readonly sequence: number;
  readonly slot: number;
}

export interface BenchOutput {
  readonly buffer: DeviceBuffer;
  /** Rows that are compared, where not all are specified. */
  readonly rows?: readonly number[] | undefined;
}

export const typeOf = ({ type }: Matrix): TensorType => TENSOR_TYPES.find(({ id }) => id === type) as TensorType;

export class Bench {
  readonly noise = new Noise(0);
  readonly rows: readonly BenchRow[];
  readonly outputs: BenchOutput[] = [];
  readonly extent: Extent;
  readonly height: number;
  readonly scene: Scene;
  readonly slots: number;
  /** Both sequences have these pages. */
  private readonly pages: readonly number[];
  private readonly buffers: DeviceBuffer[] = [];

  /** The twin works alone, so in a collective it does the part of every rank. */
  constructor(
    readonly device: Device,
    { height, scene }: Form,
    readonly seat: TpRank,
    readonly isTwin: boolean,
  ) {
    const pageCount = Math.ceil(scene.context / PAGE_SIZE);
    this.height = height;
    this.scene = scene;
    this.slots = pageCount * PAGE_SIZE;
    this.pages = Array.from({ length: pageCount }, (_, index) => (index + pageCount - 1) % pageCount);
    this.rows = Array.from({ length: height }, (_, row) => {
      const position = row === 0 ? scene.context - 1 : scene.promptFrom + ((row - 1) % PROMPT_TOKENS);
      const slot = (this.pages[Math.floor(position / PAGE_SIZE)] as number) * PAGE_SIZE + (position % PAGE_SIZE);
      return { token: (7 * row + 3) % 32, position, sequence: row === 0 ? 1 : 0, slot };
    });
    this.extent = { rows: height, outputs: OUTPUTS, longest: scene.context };
  }

  holding(format: BufferFormat, width: number, values: Float32Array | Int32Array): DeviceBuffer {
    const buffer = this.zeros(format, width, values.length / width);
    this.device.write(buffer, values);
    return buffer;
  }

  zeros(format: BufferFormat, width: number, rows: number = this.height): DeviceBuffer {
    const buffer = this.device.createBuffer({ format, rows, width });
    this.buffers.push(buffer);
    return buffer;
  }

  random(format: BufferFormat, width: number, rows: number = this.height, spread: number = 1): DeviceBuffer {
    return this.holding(format, width, this.noise.floats(rows * width, spread));
  }

  /** From -2 to 2. Sums of their products are exact on any device, so ties fall the same way. */
  whole(format: BufferFormat, width: number, rows: number = this.height): DeviceBuffer {
    return this.holding(format, width, this.noise.floats(rows * width).map(Math.round));
  }

  /** As `whole`, but with every third block doubled, so that an FP8 cache's scales differ. */
  keysLike({ format, width }: DeviceBuffer): DeviceBuffer {
    const values = this.noise.floats(this.slots * width);
    for (let i = 0; i < values.length; i++)
      values[i] = Math.round(values[i] as number) * (Math.floor(i / FP8_BLOCK) % 3 === 0 ? 2 : 1);
    return this.holding(format, width, values);
  }

  compared(buffer: DeviceBuffer, rows?: readonly number[]): DeviceBuffer {
    this.outputs.push({ buffer, rows });
    return buffer;
  }

  output(format: BufferFormat, width: number, rows: number = this.height): DeviceBuffer {
    return this.compared(this.zeros(format, width, rows));
  }

  matrix(type: TensorType, groups: number, rows: number, cols: number): Matrix {
    const blocks = this.noise.bytes(bytesOf(type, groups * rows * cols));
    tameBlocks(type, blocks);
    const matrix = this.device.createMatrix({ type: type.id, groups, rows, cols });
    this.device.load(matrix, blocks);
    return matrix;
  }

  /** As `begin_step` lays them out. */
  laidOutRows(): DeviceBuffer {
    const words = this.rows.flatMap(({ token, position, sequence, slot }) => [token, position, sequence, slot]);
    return this.holding('i32', 4, Int32Array.from(words));
  }

  paging(): Paging {
    const pageTable = this.holding('i32', this.pages.length, Int32Array.from([...this.pages, ...this.pages]));
    return { rows: this.laidOutRows(), pageTable, pageSize: PAGE_SIZE };
  }

  /** Quarter turns, which keep whole numbers whole. */
  rotation(width: number): DeviceBuffer {
    const turns = Array.from({ length: (this.height * width) / 2 }, () => (this.noise.below(4) * Math.PI) / 2);
    const values = turns.flatMap((angle) => [Math.cos(angle), Math.sin(angle)]).map(Math.round);
    return this.holding('f32', width, Float32Array.from(values));
  }

  /** A greedy output whose best token is banned, and one that goes through the penalties, the cuts and a draw. */
  step(draftPasses: number = 0): DeviceBuffer {
    const writer = new StepWriter({
      rows: this.height,
      outputs: OUTPUTS,
      stepWords: STEP_WORDS,
      resultWords: STEP_WORDS,
    });
    for (const { token, position, sequence } of this.rows) writer.addRow(token, position, sequence, token + 1);
    writer.addPage(0, 0, this.pages[0] as number);
    const edits = encodeEdits(new Map([5, 6].map((token) => [token, 100 - 10 * token])));
    writer.addOutput(0, { ...plainOutput(), topCount: 1, edits, bans: encodeBans([{ token: 5, phrase: [] }]) });
    writer.addOutput(this.height - 1, { ...plainOutput(), temperature: 0.8, topK: 8, presencePenalty: 1, seedLow: 1 });
    if (draftPasses > 0) writer.addDraft(0, draftPasses, false);
    const words = new Int32Array(STEP_WORDS);
    writer.finish(words);
    return this.holding('i32', STEP_WORDS, words);
  }

  /** A step whose last sequence drafts. Its results hold each word's index. */
  draftState(): DraftState {
    const paging = this.paging();
    const results = Int32Array.from({ length: STEP_WORDS }, (_, at) => at);
    return {
      step: this.compared(this.step(2)),
      paging: { ...paging, rows: this.compared(paging.rows) },
      tokenCache: this.output('i32', 1, this.slots),
      results: this.compared(this.holding('i32', STEP_WORDS, results)),
      drawRows: this.output('i32', 4),
      sources: this.output('i32', 1),
      carried: this.compared(this.zeros('i32', Carried.size, paging.pageTable.rows)),
    };
  }

  release(): void {
    for (const buffer of this.buffers) this.device.release(buffer);
  }
}
