import {
  type BufferShape,
  type Device,
  type DeviceBuffer,
  EXPERT_ROLES,
  type Matrix,
  type OffloadedExperts,
} from '../addon/types.js';
import type { TensorLookup } from '../model/builder.js';
import type { ExpertOffload } from '../model/expert-offload.js';
import type { StepLimits } from '../model/limits.js';
import { fixedBuffers, pagedBuffers } from '../model/memory.js';
import type { Model } from '../model/model.js';
import type { ShardPlan } from '../model/shard-plan.js';
import type { ActivationSpec, CacheSpec } from '../model/specs.js';

/** A rank's weights, activations and caches, allocated on its device, by name. The weights start out as zeros. */
export class RankTensors implements TensorLookup {
  paged: readonly DeviceBuffer[] = [];
  readonly offloaded: OffloadedExperts | undefined;
  private readonly tensors = new Map<string, DeviceBuffer | Matrix>();

  constructor(
    private readonly device: Device,
    private readonly model: Model,
    private readonly plan: ShardPlan,
    private readonly limits: StepLimits,
    offload?: ExpertOffload,
  ) {
    this.offloaded = offload && device.offloadExperts(offload);
    for (const [at, { names }] of offload?.layers.entries() ?? [])
      for (const role of EXPERT_ROLES) this.tensors.set(names[role], this.offloaded?.layers[at]?.[role] as Matrix);
    for (const [name, { form, shape }] of plan.weights) {
      if (this.tensors.has(name)) continue;
      const asFloats = { format: 'f32', rows: shape.rows, width: shape.cols } as const;
      this.tensors.set(name, form === 'floats' ? device.createBuffer(asFloats) : device.createMatrix(shape));
    }
    for (const { spec, ...shape } of fixedBuffers(model, plan, limits)) {
      this.create(spec, shape);
      if (spec.role === 'activation' && spec.constant?.length) device.write(this.buffer(spec.name), spec.constant);
    }
  }

  /** Replaces the paged caches with ones for `slots` tokens. Programs compiled before this must not run again. */
  allocateCache(slots: number): void {
    for (const buffer of this.paged) this.device.release(buffer);
    const buffers = pagedBuffers(this.model, this.plan, slots, this.limits.dcp);
    this.paged = buffers.map(({ spec, ...shape }) => this.create(spec, shape));
  }

  private create({ name, allowsInt16 }: ActivationSpec | CacheSpec, shape: BufferShape): DeviceBuffer {
    const asInt16 = allowsInt16 && shape.format === 'f16' && this.device.hasInt16Keys();
    this.tensors.set(name, this.device.createBuffer(asInt16 ? { ...shape, format: 'i16' } : shape));
    return this.buffer(name);
  }

  get(name: string): DeviceBuffer | Matrix {
    const tensor = this.tensors.get(name);
    if (!tensor) throw new Error(`this rank does not hold ${name}`);
    return tensor;
  }

  buffer(name: string): DeviceBuffer {
    return this.get(name) as DeviceBuffer;
  }

  matrix(name: string): Matrix {
    return this.get(name) as Matrix;
  }
}
