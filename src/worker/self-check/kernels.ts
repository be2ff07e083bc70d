// Each kernel and type that a program uses, against the portable CPU kernel. Every rank calls it together.
import { loadAddon } from '../../addon/load.js';
import type { Operation } from '../../addon/ops.js';
import type { Device, DeviceBuffer } from '../../addon/types.js';
import { asFloats } from '../../channel/layout.js';
import type { RankSettings } from '../rank-types.js';
import { Bench, type Form, LONG, SHORT } from './bench.js';
import { MINIATURES, type Miniature } from './miniatures.js';

const PREFILL_ROWS = 17;

/** Each form of a kernel, with the fewest rows that reach it. */
function formsOf({ hasLongForm, readsKeys }: Miniature, onGpu: boolean): Form[] {
  const forms: Form[] = [
    { name: 'decoding', height: 2, scene: SHORT },
    { name: 'prefill', height: PREFILL_ROWS, scene: SHORT },
  ];
  if (hasLongForm && onGpu) forms.push({ name: 'long prefill', height: 257, scene: SHORT });
  if (!readsKeys) return forms;
  // A GPU gives a block more heads, and so takes another kernel, each time that the rows double.
  for (const height of onGpu ? [1, 2, 4, 8] : [1]) forms.push({ name: 'long-context decoding', height, scene: LONG });
  return [...forms, { name: 'long-context prefill', height: PREFILL_ROWS, scene: LONG }];
}

/**
 * Of a row's root mean square. float16 operands move the worst of a few thousand values by up to 0.5%, and so does an
 * int8 code that two instruction sets round apart. A wrong kernel is off by tens of percent.
 */
const TOLERANCE = 0.02;

/** Of a value: two devices may round it to neighbouring FP8 codes. */
const FP8_STEP = 1 / 16;

/** The bits of the least normal float32. In a step's results, what lies below is an integer. */
const LEAST_FLOAT_BITS = 1 << 23;

function readRows(device: Device, buffer: DeviceBuffer): (Float32Array | Int32Array)[] {
  const values = new (buffer.format === 'i32' ? Int32Array : Float32Array)(buffer.rows * buffer.width);
  device.read(buffer, values);
  return Array.from({ length: buffer.rows }, (_, at) => values.subarray(at * buffer.width, (at + 1) * buffer.width));
}

/** The first column where two rows differ by more than rounding, or -1. */
function firstDifference(actual: Float32Array | Int32Array, expected: Float32Array | Int32Array, step: number): number {
  if (actual instanceof Int32Array && expected instanceof Int32Array) {
    const [floats, expectedFloats] = [asFloats(actual), asFloats(expected)];
    const isCloseFloat = (i: number): boolean =>
      Math.abs(expected[i] as number) >= LEAST_FLOAT_BITS &&
      Math.abs((floats[i] as number) - (expectedFloats[i] as number)) <= TOLERANCE;
    return actual.findIndex((word, i) => word !== expected[i] && !isCloseFloat(i));
  }
  let squares = 0;
  for (let i = 0; i < expected.length; i++) squares += (expected[i] as number) ** 2;
  const allowed = TOLERANCE * Math.sqrt(squares / expected.length);
  for (let i = 0; i < expected.length; i++) {
    const due = expected[i] as number;
    if (!(Math.abs((actual[i] as number) - due) <= allowed + step * Math.abs(due))) return i;
  }
  return -1;
}

/** The rows of each output. */
function runOn(bench: Bench, name: string, { build }: Miniature): (Float32Array | Int32Array)[][] {
  const { device } = bench;
  device.run(device.compile([{ ...build(bench), name }]), bench.extent);
  const outputs = bench.outputs.map(({ buffer, rows }) =>
    readRows(device, buffer).filter((_, row) => rows?.includes(row) ?? true),
  );
  bench.release();
  return outputs;
}

function distinctMiniatures(operations: readonly Operation[]): Map<string, Miniature> {
  const miniatures = new Map<string, Miniature>();
  for (const operation of operations) {
    for (const miniature of (MINIATURES[operation.kind] as (op: Operation) => Miniature[])(operation)) {
      const name = miniature.variant ? `${operation.kind} (${miniature.variant})` : operation.kind;
      if (!miniatures.has(name)) miniatures.set(name, miniature);
    }
  }
  return miniatures;
}

/** Says which kernel is wrong, if one is. It goes on to the end, since the other ranks wait in the collectives. */
export function findBrokenKernel(
  device: Device,
  { team, device: options }: Pick<RankSettings, 'team' | 'device'>,
  operations: readonly Operation[],
): string | undefined {
  const operands = options.kind === 'cpu' ? options.operands : 'float32';
  const twin = loadAddon().openDevice({ kind: 'cpu', threads: 1, operands, isa: 'portable' });
  const seat = { rank: team.rank, ranks: team.size };
  let verdict: string | undefined;
  try {
    for (const [name, miniature] of distinctMiniatures(operations)) {
      for (const form of formsOf(miniature, options.kind === 'cuda')) {
        const twinBench = new Bench(twin, form, seat, true);
        const outputs = runOn(twinBench, name, miniature);
        const expected = outputs.flat();
        const steps = twinBench.outputs.flatMap(({ buffer }, index) =>
          (outputs[index] ?? []).map(() => (buffer.format === 'fp8' ? FP8_STEP : 0)),
        );
        for (const [row, actual] of runOn(new Bench(device, form, seat, false), name, miniature)
          .flat()
          .entries()) {
          const due = expected[row] as Float32Array;
          const column = firstDifference(actual, due, steps[row] as number);
          if (column < 0) continue;
          const values = `${actual[column]?.toPrecision(5)} where the portable CPU kernel gives ${due[column]?.toPrecision(5)}`;
          verdict ??= `the ${form.name} kernel of ${name} gives ${values}`;
        }
      }
    }
  } finally {
    twin.close();
  }
  return verdict;
}
