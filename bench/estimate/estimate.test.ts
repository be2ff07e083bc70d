import { expect, test } from 'vitest';
import { linkTime, type Transfer } from './fabric.js';
import type { TimedLaunch, Work } from './launches.js';
import { durationOf } from './timeline.js';

const GPUS = [0, 1, 2, 3, 4, 5, 6, 7];
/** A microsecond of one link. */
const bytes = 45_000;

const allToAll = (by: Transfer['by']): Transfer[] =>
  GPUS.flatMap((from) => GPUS.filter((to) => to !== from).map((to) => ({ from, to, bytes, by })));
const ring = GPUS.map((from): Transfer => ({ from, to: (from + 1) % 8, bytes, by: 'stores' }));

test('the link between two switches carries 16 of the pairs each way, and one edge of a ring', () => {
  expect(linkTime('flat', allToAll('stores'))).toBeCloseTo(7);
  expect(linkTime('two-switch', allToAll('stores'))).toBeCloseTo(16);
  expect(linkTime('two-switch', ring)).toBeCloseTo(1);
});

test('only stores to several peers at once are slow', () => {
  expect(linkTime('slow-stores', allToAll('stores'))).toBeCloseTo((7 * 45) / 2.7);
  expect(linkTime('slow-stores', allToAll('loads'))).toBeCloseTo(16);
  expect(linkTime('slow-stores', ring)).toBeCloseTo(1);
});

const launch = (stream: string, time: number, more: Partial<TimedLaunch> = {}): Work =>
  ({ kind: 'launch', stream, time, linkTime: 0, blocks: 0, ...more }) as Work;
const event = (kind: 'record' | 'wait', stream: string): Work => ({ kind, stream, event: 'one' }) as Work;

test('streams run side by side, except where an event orders them', () => {
  expect(durationOf([launch('main', 10), launch('side', 7), launch('main', 5)])).toBeCloseTo(15);
  const ordered = [launch('main', 10), event('record', 'main'), event('wait', 'side'), launch('side', 7)];
  expect(durationOf([...ordered, launch('main', 5)])).toBeCloseTo(17);
});

test('streams share the links and the multiprocessors', () => {
  expect(durationOf([launch('main', 10, { linkTime: 10 }), launch('side', 10, { linkTime: 10 })])).toBeCloseTo(20);
  expect(durationOf([launch('main', 10), launch('side', 10, { blocks: 94 })])).toBeCloseTo(15);
});
