import { Counter, Gauge, Histogram, Registry } from 'prom-client';
import { expect, test } from 'vitest';
import { scrape } from '../../src/metrics/scrape.js';

test('a histogram counts a value on a bound as within it, and keeps its variants apart', async () => {
  const registry = new Registry();
  const gap = new Histogram({
    name: 'gap',
    help: 'A gap.',
    buckets: [0.5, 2],
    labelNames: ['rank'],
    registers: [registry],
  });
  gap.zero({ rank: 0 });
  for (const value of [0, 0.5, 0.75, 9]) gap.observe({ rank: 1 }, value);
  const lines = (await scrape(registry, { model: 'a"b' }, {})).split('\n');
  expect(lines).toContain('gap_count{model="a\\"b",rank="0"} 0');
  expect(lines.filter((line) => line.includes('rank="1"'))).toEqual([
    'gap_bucket{le="0.5",model="a\\"b",rank="1"} 2',
    'gap_bucket{le="2.0",model="a\\"b",rank="1"} 3',
    'gap_bucket{le="+Inf",model="a\\"b",rank="1"} 4',
    'gap_sum{model="a\\"b",rank="1"} 10.25',
    'gap_count{model="a\\"b",rank="1"} 4',
  ]);
});

test('a former name has the same values, and a histogram that ends in _total is untyped', async () => {
  const registry = new Registry();
  const about = { help: 'Help.', registers: [registry] };
  const [seen, level] = [new Counter({ name: 'seen_total', ...about }), new Gauge({ name: 'level', ...about })];
  new Histogram({ name: 'rows_total', buckets: [1], ...about }).observe(4);
  for (const value of [2, 3]) {
    seen.inc(value);
    level.set(value);
  }
  const lines = (await scrape(registry, {}, { level: 'height' }))
    .split('\n')
    .filter((line) => /^(\w|# TYPE)/.test(line));
  expect(lines).toEqual([
    ...['# TYPE seen_total counter', 'seen_total 5'],
    ...['# TYPE level gauge', 'level 3', '# TYPE height gauge', 'height 3'],
    ...['# TYPE rows_total_bucket untyped', 'rows_total_bucket{le="1.0"} 0', 'rows_total_bucket{le="+Inf"} 1'],
    ...['# TYPE rows_total_sum untyped', 'rows_total_sum 4', '# TYPE rows_total_count untyped', 'rows_total_count 1'],
  ]);
});
