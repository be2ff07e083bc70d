// From all ranks' records of one step to rank 0's launches, each with its time on a fabric and what bounds it.
import type { CopyRecord, EventRecord, KernelRecord, TimingRecord } from '../../test/support/emulator/timing.js';
import { type Fabric, LINK_LATENCY, linkTime, type Transfer } from './fabric.js';

export interface TimedLaunch {
  readonly kind: 'launch';
  readonly stream: string;
  readonly operation: string;
  readonly kernel: string;
  /** Microseconds with the GPU to itself, including the gap before it. */
  readonly time: number;
  readonly bound: string;
  readonly linkTime: number;
  readonly blocks: number;
  readonly dramBytes: number;
  readonly prefetchedBytes: number;
}

export type Work = TimedLaunch | EventRecord;

/** Microseconds between a graph's kernels. */
export const GAP = 1.3;
const DEPENDENT_GAP = 0.9;
/** Bytes a microsecond, read or written. */
const DRAM_RATE = 1.5e6;
/** One exchange has up to this many. Its latency adds to the link's time, and that of later ones overlaps it. */
const EXPOSED_HOPS = 2;

function transfersOf(record: TimingRecord): Transfer[] {
  const { device } = record;
  if (record.kind === 'copy') return record.from === record.to ? [] : [{ ...record, by: 'copy' }];
  if (record.kind !== 'kernel') return [];
  return [
    ...record.stored.map(([to, bytes]): Transfer => ({ from: device, to, bytes, by: 'stores' })),
    ...record.loaded.map(([from, bytes]): Transfer => ({ from, to: device, bytes, by: 'loads' })),
  ];
}

const isCollective = (record: TimingRecord): boolean =>
  transfersOf(record).some(({ from, to }) => from >= 0 && to >= 0);

export function kernelTime(
  { bounds, hops, dependent }: KernelRecord,
  link: number,
): Pick<TimedLaunch, 'time' | 'bound'> {
  const { latency } = bounds;
  const linked = Math.max(latency, link) + Math.min(latency, link) * Math.min(1, EXPOSED_HOPS / hops);
  const all = Object.entries({ ...bounds, link: linked });
  const most = Math.max(...all.map(([, time]) => time));
  // The other bounds include the chain, so they name the launch only where they add much to it.
  const [bound = ''] = most < 1.2 * latency ? ['latency'] : (all.find(([, time]) => time === most) ?? []);
  return { time: (dependent ? DEPENDENT_GAP : GAP) + most, bound };
}

function copyTime({ from, to, bytes }: CopyRecord, link: number): Pick<TimedLaunch, 'time' | 'bound'> {
  if (from === to) return { time: GAP + (2 * bytes) / DRAM_RATE, bound: 'dram' };
  return { time: GAP + LINK_LATENCY + link, bound: 'link' };
}

/** `operations` names the spans between the profiler's events, of which the first marks the step's start. */
export function workOf(
  byRank: readonly (readonly TimingRecord[])[],
  operations: readonly string[],
  fabric: Fabric,
): Work[] {
  const collectives = byRank.map((records) => records.filter(isCollective));
  if (collectives.some(({ length }) => length !== collectives[0]?.length))
    throw new Error('the ranks ran different collectives');
  let [marks, sent] = [0, 0];
  return (byRank[0] ?? []).flatMap((record): Work[] => {
    if (record.kind !== 'kernel' && record.kind !== 'copy') {
      marks += Number(record.timed);
      return record.timed ? [] : [record];
    }
    const together = isCollective(record) ? collectives.map((all) => all[sent] as TimingRecord) : [record];
    sent += Number(isCollective(record));
    const link = linkTime(fabric, together.flatMap(transfersOf));
    const operation = marks > 0 && marks % 2 === 0 ? (operations[marks / 2 - 1] as string) : 'step';
    const common = { kind: 'launch', stream: record.stream, operation, linkTime: link } as const;
    if (record.kind === 'copy')
      return [{ ...common, ...copyTime(record, link), kernel: 'copy', blocks: 0, dramBytes: 0, prefetchedBytes: 0 }];
    const { kernel, blocks, dramBytes, prefetchedBytes } = record;
    return [{ ...common, ...kernelTime(record, link), kernel, blocks, dramBytes, prefetchedBytes }];
  });
}
