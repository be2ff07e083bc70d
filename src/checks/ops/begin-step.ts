import { StepHeader, StepPage, StepRow } from '../../channel/layout.js';
import { splitRows } from '../formulas.js';
import type { Expected, OpCheck } from '../types.js';

export const beginStep: OpCheck<'begin_step'> = {
  cases: (op) => [
    {
      build: (data) =>
        data.like(op, {
          paging: { ...data.paging(), rows: data.output('i32', 4) },
          lastSampled: data.zeros('i32', 2, 1),
          carried: undefined,
          cosSin: data.output('f32', op.cosSin.width),
        }),
    },
  ],

  // For a step that gives its rows' tokens and pages.
  reference({ step, paging: { rows, pageSize }, frequencies, cosSin }, context) {
    const words = context.ints(step);
    const list = (at: number, count: number, size: number): Int32Array[] =>
      splitRows(words.subarray(words[at]).subarray(0, (words[count] as number) * size), size);
    const given = list(StepHeader.rowsAt, StepHeader.rowCount, StepRow.size);
    const pages = list(StepHeader.pagesAt, StepHeader.pageCount, StepPage.size);
    const laidOut = (row: number): Expected => {
      const [token = 0, position = 0, sequence = 0] = given[row] ?? [];
      const [, , page = -1] = pages.find(([of, at]) => of === sequence && at === Math.floor(position / pageSize)) ?? [];
      return { values: [token, position, sequence, page * pageSize + (position % pageSize)] };
    };
    const cosAndSin = (row: number): Expected => {
      const angles = context.floats(frequencies).map((each) => each * (given[row]?.[StepRow.position] as number));
      return { values: [...angles].flatMap((angle) => [Math.cos(angle), Math.sin(angle)]) };
    };
    return [
      { what: 'the token, position, sequence and slot', buffer: rows, everyRow: true, expected: laidOut },
      { what: 'the RoPE cosines and sines', buffer: cosSin, everyRow: true, expected: cosAndSin },
    ];
  },
};
