import { expect, test } from 'vitest';
import { drawChart } from './chart.js';

test('a chart has medians to scale from zero, the spread, and its notes as text', () => {
  const svg = drawChart({
    title: 'Rates',
    notes: ['R&D <1>'],
    panels: ['Prefill'],
    rows: [
      { name: 'ours', isPeer: false, rates: [[135, 60, 90]] },
      { name: 'theirs', isPeer: true, rates: [[30, 45, 20]] },
    ],
  });
  const bars = [...svg.matchAll(/x="(\d+)" y="\d+" width="(\d+)"[^>]*class="(\w+)"/g)];
  expect(bars.map(([, , width, kind]) => `${kind} ${width}`)).toEqual(['ours 90', 'peer 30']);
  const whiskers = [...svg.matchAll(/d="M(\d+) [^"]*H(\d+)/g)];
  const ends = whiskers.flatMap(([, low, high]) => [low, high].map((x) => Number(x) - Number(bars[0]?.[1])));
  expect(ends).toEqual([60, 135, 20, 45]);
  expect(svg).toContain('>90.0</text>');
  expect(svg).toContain('>R&#38;D &#60;1&#62;</text>');
});
