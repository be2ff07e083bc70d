import type { MlaAttention } from '../../../src/addon/ops.js';
import type { Device } from '../../../src/addon/types.js';
import { filled, readFloats, runOperations } from '../kernels.js';
import { openReference } from '../reference-device.js';
import { type Layout, Scene } from './scene.js';

export interface MlaCase extends Layout {
  readonly heads: number;
  readonly kvLoraRank?: number;
  readonly topK?: number;
  /** The queries are this much larger, and the scale this much smaller. */
  readonly gain?: number;
  /** The scores' spread. */
  readonly sharpness?: number;
  /** How far the blocks of an FP8 cache differ in size. */
  readonly octaves?: number;
}

export class MlaProblem {
  readonly scene: Scene;
  readonly kvLoraRank: number;
  readonly cache: Float32Array;
  readonly qAbsorbed: Float32Array;
  readonly qRope: Float32Array;
  private readonly scale: number;
  /** The slots that each row attends to. */
  private readonly keys: number[][];

  constructor(private readonly shape: MlaCase) {
    const { heads, kvLoraRank = 512, topK = Infinity, gain = 1, sharpness = 2, format = 'f16' } = shape;
    const scene = new Scene(shape);
    const width = kvLoraRank + scene.ropeDim;
    this.scene = scene;
    this.kvLoraRank = kvLoraRank;
    this.scale = Math.fround(sharpness / Math.sqrt(width) / gain);
    this.cache = scene.cache(width, () => scene.key(width, format, shape.octaves));
    this.qAbsorbed = scene.random.floats(scene.rows.length * heads * kvLoraRank, gain);
    this.qRope = scene.random.floats(scene.rows.length * heads * scene.ropeDim, gain);
    this.keys = scene.rows.map((row) => {
      // Each slot is kept with the chance that leaves exactly topK, in order.
      let wanted = topK;
      return scene.seen(row).filter((_, i) => scene.random.below(row.position + 1 - i) < wanted && wanted--);
    });
  }

  place(device: Device): MlaAttention {
    const { scene, kvLoraRank } = this;
    const { heads, topK } = this.shape;
    // A dense row's selection is unspecified, so it names slots far outside the cache.
    const selection = new Int32Array(scene.rows.length * (topK ?? 0)).fill(2 ** 30);
    for (const [row, { position }] of scene.rows.entries()) {
      if (topK && position >= topK) selection.set(this.keys[row] as number[], row * topK);
    }
    return {
      kind: 'mla_attention',
      ...scene.place(device),
      qAbsorbed: filled(device, 'f32', heads * kvLoraRank, this.qAbsorbed),
      qRope: filled(device, 'f32', heads * scene.ropeDim, this.qRope),
      cache: filled(device, this.shape.format ?? 'f16', kvLoraRank + scene.ropeDim, this.cache),
      selection: topK ? filled(device, 'i32', topK, selection) : undefined,
      scale: this.scale,
      output: filled(device, 'operand', heads * kvLoraRank, new Float32Array(this.qAbsorbed.length).fill(9)),
    };
  }

  run(device: Device): Float32Array {
    const operation = this.place(device);
    runOperations(device, [operation], this.scene.extent);
    return readFloats(device, operation.output);
  }

  expected(): Float32Array {
    return this.run(openReference());
  }
}
