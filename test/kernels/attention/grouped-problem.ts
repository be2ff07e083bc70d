import type { AttendGrouped, HeadGroups } from '../../../src/addon/ops.js';
import type { Device } from '../../../src/addon/types.js';
import { dot, type Layout, part, Scene } from '../../support/attention/scene.js';
import { filled, readFloats, runOperations } from '../../support/kernels.js';

export interface GroupedCase extends Layout, Partial<HeadGroups> {
  readonly heads: number;
  /** The queries are this much larger, and the scale this much smaller. */
  readonly gain?: number;
}

/** A rank's heads, and the key head that each of them reads. */
export function headsOf({ heads, width = 128, groupSize = heads, first = 0 }: GroupedCase) {
  const keyHeadOf = (head: number): number => Math.floor((first + head) / groupSize) - Math.floor(first / groupSize);
  return { groups: { width, groupSize, first }, keyHeadOf, keyHeads: keyHeadOf(heads - 1) + 1 };
}

export class GroupedProblem {
  readonly scene: Scene;
  readonly width: number;
  readonly cache: Float32Array;
  readonly queries: Float32Array;
  private readonly scale: number;

  constructor(private readonly shape: GroupedCase) {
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
    const operation: AttendGrouped = {
      kind: 'attend_grouped',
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

  /** In plain float64. */
  expected(): Float64Array {
    const { scene, width, cache, shape } = this;
    const { keyHeadOf, keyHeads } = headsOf(shape);
    const output = new Float64Array(this.queries.length);
    for (const [index, row] of scene.rows.entries()) {
      for (let head = 0; head < shape.heads; head++) {
        const column = index * shape.heads + head;
        const query = Float64Array.from(part(this.queries, column, width));
        const keys = scene.seen(row).map((slot) => 2 * (slot * keyHeads + keyHeadOf(head)));
        const scores = keys.map((key) => this.scale * dot(query, cache, key));
        const highest = Math.max(...scores);
        const weights = scores.map((score) => Math.exp(score - highest));
        const total = weights.reduce((sum, weight) => sum + weight, 0);
        for (const [place, key] of keys.entries()) {
          const share = (weights[place] as number) / total;
          for (let i = 0; i < width; i++)
            (output[column * width + i] as number) += share * (cache[(key + 1) * width + i] as number);
        }
      }
    }
    return output;
  }
}
