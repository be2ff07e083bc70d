import { expect, test } from 'vitest';
import { SeriesSet } from '../../src/metrics/series.js';

test('a histogram counts a value on a bound as within it, and keeps its variants apart', async () => {
  const set = new SeriesSet({ model: 'a"b' });
  const observe = set.histogram('gap', 'A gap.', [0.5, 2], [{ rank: '0' }, { rank: '1' }]);
  for (const value of [0, 0.5, 0.75, 9]) observe(value, { rank: '1' });
  const lines = (await set.render()).split('\n');
  expect(lines).toContain('gap_count{model="a\\"b",rank="0"} 0');
  expect(lines.filter((line) => line.includes('rank="1"'))).toEqual([
    'gap_bucket{le="0.5",model="a\\"b",rank="1"} 2',
    'gap_bucket{le="2.0",model="a\\"b",rank="1"} 3',
    'gap_bucket{le="+Inf",model="a\\"b",rank="1"} 4',
    'gap_sum{model="a\\"b",rank="1"} 10.25',
    'gap_count{model="a\\"b",rank="1"} 4',
  ]);
});

test('a counter adds, a gauge is set, and an info gauge keeps only its last labels', async () => {
  const set = new SeriesSet({});
  const recorders = [set.counter('seen_total', 'Seen.'), set.gauge('level', 'Level.')];
  for (const value of [2, 3]) for (const record of recorders) record(value);
  for (const size of ['1', '2']) set.info('about', 'About.', { size });
  const lines = (await set.render()).split('\n').filter((line) => /^\w/.test(line));
  expect(lines).toEqual(['seen_total 5', 'level 3', 'about{size="2"} 1']);
});
