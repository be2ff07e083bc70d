// A step's runs, as the checks read them.
import type { DeviceBuffer } from '../addon/types.js';
import { Run, StepSnapshot } from '../channel/layout.js';
import type { CheckContext } from './context.js';
import { indices } from './formulas.js';

export type RunFields = Readonly<Record<Exclude<keyof typeof Run, 'size'>, number>>;

const FIELDS = Object.entries(Run).filter(([name]) => name !== 'size') as [keyof RunFields, number][];

export const runWordsOf = (run: RunFields): number[] => FIELDS.map(([name]) => run[name]);

/** Those of the step, which have rows. */
export function readRuns(context: CheckContext, runs: DeviceBuffer): RunFields[] {
  const all = indices(Math.min(runs.rows, context.setup.extent?.rows ?? runs.rows)).map((index) =>
    context.ints(runs, index),
  );
  return all
    .map((words) => Object.fromEntries(FIELDS.map(([name, at]) => [name, words[at]])) as RunFields)
    .filter(({ rowCount }) => rowCount > 0);
}

/** Slots by position. */
export function snapshotsOf(step: Int32Array, { snapshotCount, snapshotsAt }: RunFields): Map<number, number> {
  const entryAt = (index: number): Int32Array => step.subarray(snapshotsAt + index * StepSnapshot.size);
  return new Map(
    indices(snapshotCount).map((index) => [
      entryAt(index)[StepSnapshot.position] as number,
      entryAt(index)[StepSnapshot.slot] as number,
    ]),
  );
}
