// Whether each rank's data reaches this one. Every rank calls it together.
import type { Device, ProcessGroupOptions } from '../addon/types.js';
import { readRows } from './context.js';

/** In an all-reduce, rank r fills only the r-th range of this many columns, so a wrong sum shows whose data was lost. */
const RANK_COLUMNS = 32;

/** One row twice, to catch a buffer that is read before it is written again, and then a prefill's path. */
const ROUNDS: readonly number[] = [1, 1, 17, 1];

/** The ranks whose data arrives stale or wrong. */
export function findBrokenLinks(device: Device, { rank, size }: Pick<ProcessGroupOptions, 'rank' | 'size'>): number[] {
  const shape = { rows: Math.max(...ROUNDS), width: size * RANK_COLUMNS };
  const partial = device.createBuffer({ ...shape, format: 'f32' });
  const residual = device.createBuffer({ ...shape, format: 'f32' });
  const output = device.createBuffer({ ...shape, format: 'operand' });
  const weight = device.createBuffer({ ...shape, format: 'f32', rows: 1 });
  const norm = { partial, residual, accumulate: false, weight, epsilon: 1, output };
  const program = device.compile([{ kind: 'all_reduce_rms_norm', name: 'the test of links', ...norm }]);
  const senderOf = (index: number): number => Math.floor((index % shape.width) / RANK_COLUMNS);
  const broken = new Set<number>();
  for (const [round, rows] of ROUNDS.entries()) {
    // Small whole numbers pass through float16 unchanged.
    const sent = Float32Array.from({ length: rows * shape.width }, (_, index) => 1 + ((index + 61 * round) % 251));
    const own = sent.map((value, index) => (senderOf(index) === rank ? value : 0));
    device.write(partial, own);
    device.run(program, { rows, outputs: 0, longest: 0 });
    const received = readRows(device, residual, 0, rows);
    for (let index = 0; index < sent.length; index++) if (received[index] !== sent[index]) broken.add(senderOf(index));
  }
  for (const buffer of [partial, residual, output, weight]) device.release(buffer);
  return [...broken].sort((a, b) => a - b);
}
