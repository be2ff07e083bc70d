import { StepHeader, StepPage, StepRow } from '../../channel/layout.js';
import { splitRows } from '../formulas.js';
import { PAGE_SIZE } from '../smoke-data.js';
import { SmokeShards } from '../smoke-shards.js';
import type { Expected, OpCheck, SmokeCase } from '../types.js';

export const beginStep: OpCheck<'begin_step'> = {
  cases(op) {
    const build: SmokeCase['build'] = (data) => {
      const sharded = op.shards && new SmokeShards(data, op.shards, false);
      if (sharded) data.compared(sharded.shards.pageTable);
      return data.like(op, {
        paging: { ...(sharded?.paging ?? data.paging()), rows: data.output('i32', 4) },
        shards: sharded?.shards,
        tokenCache: data.output('i32', 1, (data.slots + PAGE_SIZE) * (op.shards?.count ?? 1)),
        lastSampled: data.zeros('i32', 2, 1),
        carried: undefined,
        cosSin: op.cosSin.width > 0 ? data.output('f32', op.cosSin.width) : data.zeros('f32', 0),
      });
    };
    return [{ build }];
  },

  // For a step that gives its rows' tokens and pages.
  reference({ step, paging, frequencies, cosSin, shards }, context) {
    const [rows, pageSize] = [paging.rows, paging.pageSize * (shards?.count ?? 1)];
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
