import { StepHeader } from '../../channel/layout.js';
import { SmokeShards } from '../smoke-shards.js';
import type { Expected, OpCheck, SmokeCase } from '../types.js';

const PADDING = [0, -1, 0, 0];

export const mapGathered: OpCheck<'map_gathered'> = {
  cases(op) {
    const build: SmokeCase['build'] = (data) => {
      const { paging, shards, pages } = new SmokeShards(data, op.shards, false);
      const listed = pages.slice(0, -1);
      return {
        kind: op.kind,
        step: data.step(0, listed),
        paging,
        shards,
        pages: data.output('i32', listed.length, 1),
        gathered: { ...paging, rows: data.output('i32', 4), pageTable: data.output('i32', paging.pageTable.width, 2) },
        storedRows: data.output('i32', 4),
      };
    };
    return [{ build }];
  },

  reference({ step, paging, shards, pages, gathered, storedRows }, context) {
    const words = context.ints(step);
    const listed = words.subarray(words[StepHeader.gatherAt]).subarray(0, words[StepHeader.gatherCount]);
    const pageSize = shards.count * paging.pageSize;
    const moved = (slot: number): number => listed.indexOf(Math.floor(slot / pageSize)) * pageSize + (slot % pageSize);
    const stored = (index: number): Expected => {
      const row = context.row(paging.rows, index);
      return {
        values: row && moved(row.slot) >= 0 ? [row.token, row.position, row.sequence, moved(row.slot)] : PADDING,
      };
    };
    const attending = (row: number): Expected => (context.isGathered(row) ? stored(row) : { values: PADDING });
    const table = (row: number): Expected => {
      const firsts = context.slotsSeen(paging, row).filter((_, position) => position % paging.pageSize === 0);
      return { values: firsts.map((slot) => moved(slot) / paging.pageSize) };
    };
    const sequenceOf = (row: number): number | undefined =>
      context.isGathered(row) ? context.row(paging.rows, row)?.sequence : undefined;
    return [
      { what: 'the gathered pages', buffer: pages, placeOf: () => 0, expected: () => ({ values: listed }) },
      { what: 'the rows that are stored', buffer: storedRows, everyRow: true, expected: stored },
      { what: 'the rows that attend', buffer: gathered.rows, everyRow: true, expected: attending },
      { what: "the workspace's page table", buffer: gathered.pageTable, placeOf: sequenceOf, expected: table },
    ];
  },
};
