import type { IndexerTopK, RopeStyle } from '../../../src/addon/ops.js';
import type { Device } from '../../../src/addon/types.js';
import { indexerScores } from '../../../src/checks/ops/indexer-top-k.js';
import { filled, readInts, runOperations } from '../kernels.js';
import { openReference } from '../reference-device.js';
import { type Layout, Scene } from './scene.js';

export interface IndexerCase extends Layout {
  readonly heads: number;
  readonly topK: number;
  readonly width?: number;
  readonly ropeStyle?: RopeStyle;
  /** Small integers, the default, make every back end's scores exact, and many of them equal. */
  readonly values?: 'integers' | 'reals';
  /** Draws every key from this few. */
  readonly distinctKeys?: number;
  /** Multiplies the queries. */
  readonly gain?: number;
  /** Gives every head this weight. */
  readonly weight?: number;
}

export class IndexerProblem {
  readonly scene: Scene;
  readonly queries: Float32Array;
  readonly cache: Float32Array;
  private readonly weights: Float32Array;
  private readonly width: number;

  constructor(private readonly shape: IndexerCase) {
    const { heads, width = 128, values = 'integers', distinctKeys, gain = 1, weight, format = 'f16' } = shape;
    const scene = new Scene(shape, values === 'integers');
    const draw = (count: number): Float32Array =>
      values === 'integers' ? scene.integers(count) : scene.random.floats(count);
    const drawKey = (): Float32Array => (values === 'integers' ? draw(width) : scene.key(width, format));
    const few = Array.from({ length: distinctKeys ?? 0 }, drawKey);
    this.scene = scene;
    this.width = width;
    this.cache = scene.cache(width, () => few[scene.random.below(few.length)] ?? drawKey());
    this.queries = draw(scene.rows.length * heads * width).map((value) => value * gain);
    this.weights = draw(scene.rows.length * heads).map((value) => weight ?? value);
  }

  /** The rows that see more keys than are kept. */
  get selecting(): number[] {
    return this.scene.rows.flatMap(({ position }, row) => (position >= this.shape.topK ? [row] : []));
  }

  place(device: Device): IndexerTopK {
    const { heads, topK, ropeStyle = 'interleaved' } = this.shape;
    return {
      kind: 'indexer_top_k',
      ...this.scene.place(device),
      ropeStyle,
      queries: filled(device, 'f32', heads * this.width, this.queries),
      headWeights: filled(device, 'f32', heads, this.weights),
      cache: filled(device, this.shape.format ?? 'f16', this.width, this.cache),
      selection: device.createBuffer({ format: 'i32', rows: this.scene.rows.length, width: topK }),
    };
  }

  /** The slots that each selecting row keeps. */
  run(device: Device): number[][] {
    const operation = this.place(device);
    runOperations(device, [operation], this.scene.extent);
    const selection = readInts(device, operation.selection);
    const { topK } = this.shape;
    return this.selecting.map((row) => [...selection.subarray(row * topK, (row + 1) * topK)]);
  }

  /** Every key that a row sees, in order. */
  scored(row: number): { slot: number; score: number }[] {
    const device = openReference();
    const operation = { ...this.place(device), name: 'indexer_top_k' };
    const keys = indexerScores(operation, device.contextOf(operation, this.scene.rows.length), row);
    return keys.map(({ slot, value }) => ({ slot, score: value }));
  }

  expected(): number[][] {
    return this.run(openReference());
  }
}
