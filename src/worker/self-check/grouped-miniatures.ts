// The miniatures of grouped-query attention: the model's head width and group size, over at most two key heads.
import type { AttendGrouped, HeadGroups, StoreGrouped } from '../../addon/ops.js';
import type { Bench } from './bench.js';

const KEY_HEADS = 2;

/** The last head of one group and the whole of the next. */
const straddling = (heads: HeadGroups): HeadGroups => ({ ...heads, first: heads.groupSize - 1 });
const queryWidth = ({ width, groupSize }: HeadGroups): number => (groupSize + 1) * width;

export function smallStoreGrouped(bench: Bench, op: StoreGrouped): StoreGrouped {
  const { heads, biases, norms } = op;
  const keyWidth = KEY_HEADS * heads.width;
  return {
    kind: op.kind,
    rows: bench.laidOutRows(),
    rotation: bench.rotation(op.rotation.width),
    pairing: op.pairing,
    heads: straddling(heads),
    queries: bench.random('f32', queryWidth(heads)),
    keys: bench.random('f32', keyWidth),
    values: bench.random('f32', keyWidth),
    biases: biases && {
      query: bench.random('f32', heads.groupSize * keyWidth, 1),
      key: bench.random('f32', keyWidth, 1),
      value: bench.random('f32', keyWidth, 1),
    },
    norms: norms && { ...norms, query: bench.random('f32', heads.width, 1), key: bench.random('f32', heads.width, 1) },
    output: bench.output('f32', queryWidth(heads)),
    cache: bench.output('f16', 2 * keyWidth, bench.slots),
  };
}

export function smallAttendGrouped(bench: Bench, { kind, heads, scale }: AttendGrouped): AttendGrouped {
  return {
    kind,
    paging: bench.paging(),
    heads: straddling(heads),
    queries: bench.random('f32', queryWidth(heads)),
    cache: bench.whole('f16', 2 * KEY_HEADS * heads.width, bench.slots),
    scale,
    output: bench.output('operand', queryWidth(heads)),
  };
}
