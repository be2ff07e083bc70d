// An operation's work as plain float16 matmuls and attention, for PyTorch to time.
import type { NamedOperation } from '../../src/addon/ops.js';
import type { Device, Extent } from '../../src/addon/types.js';
import type { KernelFigure } from '../../src/bench/rank/measure.js';
import { matricesOf } from '../../src/bench/rank/needs.js';
import { sumOf } from '../../src/bench/sum.js';

export type PlainWork =
  | { readonly kind: 'matmul'; readonly groups: number; readonly m: number; readonly n: number; readonly k: number }
  | {
      readonly kind: 'attention';
      readonly sequences: number;
      /** Of all heads, which share the keys. */
      readonly queries: number;
      readonly keys: number;
      readonly keyWidth: number;
      readonly valueWidth: number;
    };

/** An expert's rows, and the keys that a row sees, are taken at their means. */
function plainWorkOf(device: Device, operation: NamedOperation, extent: Extent): PlainWork[] {
  const { rows, outputs: sequences, longest } = extent;
  if (operation.kind === 'mla_attention') {
    const keyWidth = operation.cache.width;
    const valueWidth = keyWidth - operation.cosSin.width;
    const queries = ((rows / sequences) * operation.output.width) / valueWidth;
    const most = operation.selection?.width ?? longest;
    const seen = Array.from({ length: rows / sequences }, (_, back) => Math.min(most, longest - back));
    const keys = Math.round(sumOf(seen, Number) / seen.length);
    return [{ kind: 'attention', sequences, queries, keys, keyWidth, valueWidth }];
  }
  const routed = operation.kind === 'fused_moe' ? operation.routed : undefined;
  const inputRows = operation.kind === 'matmul' && operation.over === 'outputs' ? sequences : rows;
  const matrices = matricesOf(device, operation, extent);
  return matrices.map(({ matrix, groups }, index) => {
    // The routed experts' three matrices come last.
    const m = routed && index >= matrices.length - 3 ? Math.round((rows * routed.experts.width) / groups) : inputRows;
    return { kind: 'matmul', groups, m, n: matrix.rows, k: matrix.cols };
  });
}

/** For `RankBenchSettings.annotate`. */
export const withPlainWork = (...args: Parameters<typeof plainWorkOf>): object => ({ plainWork: plainWorkOf(...args) });

export const plainWorkIn = (kernel: KernelFigure): readonly PlainWork[] =>
  (kernel as KernelFigure & { plainWork: PlainWork[] }).plainWork;
