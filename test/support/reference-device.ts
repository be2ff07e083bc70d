// A device that runs each operation's reference (src/checks/ops) in place of a kernel. Its buffers hold float32,
// whatever their format, and its sums are float64.
import type { NamedOperation } from '../../src/addon/ops.js';
import type { Device, DeviceBuffer, Extent, Matrix } from '../../src/addon/types.js';
import { CheckContext, type CheckSetup, type Values } from '../../src/checks/context.js';
import { indices, splitRows } from '../../src/checks/formulas.js';
import { CHECKS } from '../../src/checks/table.js';
import type { OpCheck } from '../../src/checks/types.js';
import { addon } from './kernels.js';

export interface ReferenceDevice extends Device {
  contextOf(op: NamedOperation, rowCount: number): CheckContext;
}

export function openReference(setup: Pick<Partial<CheckSetup>, 'round' | 'gathered'> = {}): ReferenceDevice {
  const buffers: Values[] = [];
  const matrices: Float32Array[][] = [];
  const programs: (readonly NamedOperation[])[] = [];
  const valuesOf = ({ id }: DeviceBuffer): Values => buffers[id] as Values;

  function contextOf(op: NamedOperation, rowCount: number): CheckContext {
    const own = (CHECKS[op.kind] as OpCheck).gathers?.(op);
    const context: CheckContext = new CheckContext(device, {
      rows: indices(rowCount),
      factor: 0,
      sample: indices,
      matrixRows: ({ id, rows }, group, first, count) =>
        (matrices[id] as Float32Array[]).slice(group * rows + first, group * rows + first + count),
      gathered: (row) => (own ? [context.floats(own, row)] : []),
      ...setup,
    });
    return context;
  }

  function run(op: NamedOperation, extent: Extent): void {
    const check = CHECKS[op.kind] as OpCheck;
    const context = contextOf(op, extent[check.over?.(op) ?? 'rows']);
    for (const { what, buffer, placeOf = (row: number) => row, decode, expected } of check.reference(op, context)) {
      if (decode) throw new Error(`the reference of ${op.kind} does not lay out ${what}`);
      context.run(() => {
        for (const row of context.setup.rows) {
          const place = placeOf(row);
          if (place !== undefined) valuesOf(buffer).set(expected(row).values, place * buffer.width);
        }
      });
    }
  }

  const parts: Partial<ReferenceDevice> = {
    createBuffer(shape) {
      const values = new (shape.format === 'i32' ? Int32Array : Float32Array)(shape.rows * shape.width);
      return { ...shape, id: buffers.push(values) - 1 };
    },
    createMatrix: ({ type, groups, rows, cols }): Matrix => ({ type, groups, rows, cols, id: matrices.push([]) - 1 }),
    load({ id, type, rows, cols }, blocks, scales) {
      matrices[id] = splitRows(addon.dequantize(type, blocks as Uint8Array), cols).map((values, row) =>
        scales ? values.map((value) => value * (scales[Math.floor(row / rows)] as number)) : values,
      );
    },
    write: (buffer, values, first = 0) => valuesOf(buffer).set(values, first * buffer.width),
    read: (buffer, values, first = 0) =>
      values.set(valuesOf(buffer).subarray(first * buffer.width, first * buffer.width + values.length)),
    compile: (operations) => ({ id: programs.push(operations) - 1 }),
    run({ id }, extent) {
      for (const op of programs[id] ?? []) run(op, extent);
    },
    release() {},
    close() {},
    contextOf,
  };
  const device = parts as ReferenceDevice;
  return device;
}
