import type { Route } from '../../src/addon/ops.js';
import type { Device } from '../../src/addon/types.js';
import { filled, readFloats, readInts, runOperations } from '../support/kernels.js';
import { Random } from '../support/random.js';

export interface Router extends Pick<Route, 'gate' | 'groups' | 'groupsUsed' | 'normalize' | 'scale'> {
  readonly experts: number;
  readonly used: number;
  readonly hidden: number;
  readonly weight: Float32Array;
  readonly bias: Float32Array | undefined;
}

export function routerOf(fields: Partial<Router>, biased: boolean): Router {
  const { experts = 24, hidden = 96 } = fields;
  const random = new Random(experts);
  const weight = random.floats(experts * hidden, hidden ** -0.5);
  const bias = biased ? random.floats(experts, 0.3) : undefined;
  const rule = { gate: 'sigmoid', groups: 1, groupsUsed: 1, normalize: true, scale: 2.5, used: 4 } as const;
  return { ...rule, experts, hidden, weight, bias, ...fields };
}

/** Row `padding` is padding. */
export function route(
  device: Device,
  router: Router,
  x: Float32Array,
  padding = -1,
): { ids: number[]; weights: Float32Array } {
  const rows = x.length / router.hidden;
  const stepRows = Int32Array.from({ length: rows * 4 }, (_, at) => (at === padding * 4 + 1 ? -1 : 0));
  const operation: Route = {
    ...router,
    kind: 'route',
    rows: filled(device, 'i32', 4, stepRows),
    input: filled(device, 'f32', router.hidden, x),
    weight: filled(device, 'f32', router.hidden, router.weight),
    bias: router.bias && filled(device, 'f32', router.experts, router.bias),
    experts: device.createBuffer({ format: 'i32', rows, width: router.used }),
    weights: device.createBuffer({ format: 'f32', rows, width: router.used }),
  };
  runOperations(device, [operation], { rows });
  return { ids: [...readInts(device, operation.experts)], weights: readFloats(device, operation.weights) };
}
