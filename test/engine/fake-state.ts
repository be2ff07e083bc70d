// The fake model's recurrent state: a hash of the tokens that it has taken in, which cannot be rewound.
import { PENDING_STATE, StepHeader, StepRun, StepSnapshot } from '../../src/channel/layout.js';
import type { RecurrentLimits } from '../../src/model/limits.js';

export const SNAPSHOT_PIECES = 3;

interface Own {
  position: number;
  hash: number;
  /** A ring of tokens, by position. */
  readonly pending: number[];
}

type Rows = readonly { readonly token: number; readonly position: number; readonly sequence: number }[];

export class FakeState {
  /** Each piece has the whole hash, so that one which is not restored shows. */
  readonly snapshots: Int32Array;
  private readonly own: Own[] = [];

  constructor(
    private readonly limits: RecurrentLimits,
    private readonly mix: (hash: number, token: number) => number,
  ) {
    this.snapshots = new Int32Array(limits.snapshots * SNAPSHOT_PIECES);
  }

  /** Gives each row's hash. */
  run(step: Int32Array, rows: Rows): Map<Rows[number], number> {
    const hashes = new Map<Rows[number], number>();
    const [read, written] = [new Set<number>(), new Set<number>()];
    for (let index = 0; index < (step[StepHeader.runCount] as number); index++) {
      const run = step.subarray((step[StepHeader.runsAt] as number) + index * StepRun.size);
      const [firstRow = 0, rowCount = 0, source = 0, committedRows = 0, snapshotCount = 0, snapshotsAt = 0] = run;
      const live = rows.slice(firstRow, firstRow + rowCount).filter(({ position }) => position >= 0);
      const { sequence, position: first } = live[0] as Rows[number];
      const own =
        source === PENDING_STATE
          ? (this.own[sequence] as Own)
          : { position: first, hash: this.startOf(source, first), pending: [] };
      this.own[sequence] = own;
      read.add(source);
      if (own.position > first) throw new Error('a run starts before what its state has taken in');
      const wanted = new Map<number, number>();
      for (let at = snapshotsAt; at < snapshotsAt + snapshotCount * StepSnapshot.size; at += StepSnapshot.size) {
        if (written.has(step[at + 1] as number)) throw new Error('two runs write one snapshot');
        written.add(step[at + 1] as number);
        wanted.set(step[at] as number, step[at + 1] as number);
      }
      const [commit, ring] = [first + Math.min(committedRows, live.length), 2 * (1 + this.limits.drafts)];
      for (let { position, hash } = own; position < first + live.length; position++) {
        const row = live[position - first];
        hash = this.mix(hash, row?.token ?? (own.pending[position % ring] as number));
        if (row) hashes.set(row, hash);
        if (position >= commit) continue;
        [own.position, own.hash] = [position + 1, hash];
        const slot = wanted.get(position + 1);
        if (slot !== undefined) this.piecesOf(slot).fill(hash);
      }
      for (const { position, token } of live) if (position >= commit) own.pending[position % ring] = token;
    }
    if ([...written].some((slot) => read.has(slot))) throw new Error('a step reads a snapshot that it writes');
    return hashes;
  }

  piecesOf(slot: number): Int32Array {
    if (slot >= this.limits.snapshots) throw new Error('there is no such snapshot');
    return this.snapshots.subarray(slot * SNAPSHOT_PIECES, (slot + 1) * SNAPSHOT_PIECES);
  }

  private startOf(source: number, position: number): number {
    if (source < 0 && position > 0) throw new Error('a run starts from nothing');
    return source < 0 ? 0 : this.piecesOf(source).reduce((all, piece) => all ^ piece);
  }
}
