import type { GqaAttention, HeadGroups } from '../../../src/addon/ops.js';
import type { Device } from '../../../src/addon/types.js';
import { type Layout, Scene } from '../../support/attention/scene.js';
import { filled, readFloats, runOperations } from '../../support/kernels.js';
import { openReference } from '../../support/reference-device.js';

export interface GqaCase extends Layout, Partial<HeadGroups> {
  readonly heads: number;
  /** The queries are this much larger, and the scale this much smaller. */
  readonly gain?: number;
}

/** A rank's heads, and how many key heads they read. */
export function headsOf({ heads, width = 128, groupSize = heads, first = 0 }: GqaCase) {
  return { groups: { width, groupSize, first }, keyHeads: Math.ceil(((first % groupSize) + heads) / groupSize) };
}

export class GqaProblem {
  readonly scene: Scene;
  readonly width: number;
  readonly cache: Float32Array;
  readonly queries: Float32Array;
  private readonly scale: number;

  constructor(private readonly shape: GqaCase) {
    const { groups, keyHeads } = headsOf(shape);
    const scene = new Scene(shape);
    const gain = shape.gain ?? 1;
    this.scene = scene;
    this.width = groups.width;
    this.scale = Math.fround(2 / Math.sqrt(this.width) / gain);
    this.cache = scene.cache(2 * keyHeads * this.width, () => scene.halves(2 * keyHeads * this.width));
    this.queries = scene.random.floats(scene.rows.length * shape.heads * this.width, gain);
  }

  run(device: Device): Float32Array {
    const { groups, keyHeads } = headsOf(this.shape);
    const rowWidth = this.shape.heads * this.width;
    const operation: GqaAttention = {
      kind: 'gqa_attention',
      paging: this.scene.place(device).paging,
      heads: groups,
      queries: filled(device, 'f32', rowWidth, this.queries),
      cache: filled(device, 'f16', 2 * keyHeads * this.width, this.cache),
      scale: this.scale,
      output: filled(device, 'operand', rowWidth, new Float32Array(this.queries.length).fill(9)),
    };
    runOperations(device, [operation], this.scene.extent);
    return readFloats(device, operation.output);
  }

  expected(): Float32Array {
    return this.run(openReference());
  }
}
