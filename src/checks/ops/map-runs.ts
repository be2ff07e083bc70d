import { PENDING_STATE, Run, StepHeader, StepRun } from '../../channel/layout.js';
import { StepWriter } from '../../channel/step-writer.js';
import { indices } from '../formulas.js';
import { runWordsOf } from '../runs.js';
import { STEP_WORDS } from '../smoke-data.js';
import type { Expected, OpCheck, SmokeCase } from '../types.js';

export const mapRuns: OpCheck<'map_runs'> = {
  cases({ kind }) {
    const build: SmokeCase['build'] = (data) => {
      const { rows, promptFrom } = data.shape;
      const writer = new StepWriter({ rows, outputs: 0, stepWords: STEP_WORDS, resultWords: 0, recurrent: {} });
      for (const { token, position, sequence } of data.rows) writer.addRow(token, position, sequence);
      writer.setRunState({ source: PENDING_STATE, committedRows: rows - 1, snapshots: [{ position: 16, slot: 1 }] });
      const words = new Int32Array(STEP_WORDS);
      writer.finish(words);
      // The last row is a draft that was not found.
      const laidOut = data.rows.map((row, at) => (at > 1 && at === rows - 1 ? { ...row, position: -1 } : row));
      const committed = data.compared(data.ints(1, [promptFrom - 2, 0]));
      return {
        kind,
        step: data.ints(STEP_WORDS, words),
        rows: data.ints(4, laidOut.flatMap(Object.values)),
        runs: data.output('i32', Run.size, 2),
        committed,
      };
    };
    return [{ build }];
  },

  reference({ step, rows, runs, committed }, context) {
    const words = context.ints(step);
    const before = indices(committed.rows).map((sequence) => context.ints(committed, sequence)[0] as number);
    const expected = (index: number): Expected => {
      const given = words.subarray((words[StepHeader.runsAt] as number) + index * StepRun.size);
      const [firstRow = 0, asked = 0, source = 0, committedRows = 0, snapshotCount = 0, snapshotsAt = 0] = given;
      const { sequence = 0, position = 0 } = context.row(rows, firstRow) ?? {};
      const rowCount = indices(asked).filter((at) => context.row(rows, firstRow + at)).length;
      const from = source === PENDING_STATE ? (before[sequence] as number) : position;
      const commit = Math.max(from, position + Math.min(committedRows, rowCount));
      return {
        values: runWordsOf({
          firstRow,
          rowCount,
          sequence,
          position,
          from,
          commit,
          source,
          snapshotCount,
          snapshotsAt,
        }),
      };
    };
    const placeOf = (index: number): number | undefined =>
      index < (words[StepHeader.runCount] as number) ? index : undefined;
    const exact = { everyRow: true, replicated: true };
    const fieldOf = (index: number, field: number): number => expected(index).values[field] as number;
    return [
      { ...exact, what: "a sequence's run", buffer: runs, placeOf, expected },
      {
        ...exact,
        what: "the position of a sequence's state",
        buffer: committed,
        placeOf: (index) =>
          placeOf(index) === undefined || fieldOf(index, Run.rowCount) === 0 ? undefined : fieldOf(index, Run.sequence),
        expected: (index) => ({ values: [fieldOf(index, Run.commit)] }),
      },
    ];
  },
};
