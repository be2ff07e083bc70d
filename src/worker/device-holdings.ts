import type { BufferShape, Device, DeviceBuffer, Matrix } from '../addon/types.js';
import type { ActivationName, CacheName } from '../model/buffers.js';
import type { Holdings } from '../model/forward.js';
import type { ShardPlan } from '../model/shard-plan.js';

function find<T>(items: ReadonlyMap<string, T>, name: string): T {
  const item = items.get(name);
  if (item === undefined) throw new Error(`this rank does not hold ${name}`);
  return item;
}

/** A rank's weights, activations and caches, allocated on its device. The weights start out as zeros. */
export class DeviceHoldings implements Holdings {
  private readonly matrices = new Map<string, Matrix>();
  private readonly vectors = new Map<string, DeviceBuffer>();
  private readonly activations = new Map<string, DeviceBuffer>();
  private readonly caches = new Map<string, DeviceBuffer>();

  constructor(
    private readonly device: Device,
    plan: ShardPlan,
    activations: Readonly<Record<ActivationName, BufferShape>>,
  ) {
    for (const [name, { form, shape }] of plan.weights) {
      if (form === 'floats')
        this.vectors.set(name, device.createBuffer({ format: 'f32', rows: shape.rows, width: shape.cols }));
      else this.matrices.set(name, device.createMatrix(shape));
    }
    for (const [name, shape] of Object.entries(activations)) {
      if (shape.width > 0) this.activations.set(name, device.createBuffer(shape));
    }
  }

  /** Programs compiled before this must not run again. */
  replaceCaches(shapes: ReadonlyMap<CacheName, BufferShape>): void {
    for (const buffer of this.caches.values()) this.device.release(buffer);
    this.caches.clear();
    for (const [name, shape] of shapes) {
      const finer = name.endsWith('.latents') && shape.format === 'f16' && this.device.hasInt16Keys();
      this.caches.set(name, this.device.createBuffer(finer ? { ...shape, format: 'i16' } : shape));
    }
  }

  matrix(name: string): Matrix {
    return find(this.matrices, name);
  }

  floats(name: string): DeviceBuffer {
    return find(this.vectors, name);
  }

  activation(name: ActivationName): DeviceBuffer {
    return find(this.activations, name);
  }

  cache(name: CacheName): DeviceBuffer {
    return find(this.caches, name);
  }
}
