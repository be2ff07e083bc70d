// A benchmark's rates as an SVG: a panel of bars for each workload.
import { percentile } from '../../src/bench/percentile.js';

export interface Chart {
  readonly title: string;
  /** Lines under the panels. */
  readonly notes: readonly string[];
  readonly panels: readonly string[];
  /** `rates` has every round's rate, for each panel. */
  readonly rows: readonly { name: string; isPeer: boolean; rates: readonly (readonly number[])[] }[];
}

const [MARGIN, NAME_WIDTH, PANEL_WIDTH, BAR_WIDTH] = [16, 280, 190, 135];
const [TOP, ROW_HEIGHT, BAR_HEIGHT, LINE_HEIGHT] = [70, 26, 16, 18];

// The background is opaque, because a page's theme need not be the browser's, which is all that an image can see.
const DARK_STYLE = `@media (prefers-color-scheme: dark) {
  .background { fill: #0d1117 } text { fill: #e6edf3 } path { stroke: #e6edf3 }
  .ours { fill: #2f6fc4 } .peer { fill: #59636e }
}`;

const escaped = (words: string): string => words.replace(/[<>&]/g, (mark) => `&#${mark.charCodeAt(0)};`);
const text = (x: number, y: number, words: string, attributes: string = ''): string =>
  `<text x="${x}" y="${y}" ${attributes}>${escaped(words)}</text>`;

/** A bar for each row's median, from zero, and a whisker from its slowest round to its fastest. */
function drawPanel({ panels, rows }: Chart, panel: number): string[] {
  const left = MARGIN + NAME_WIDTH + panel * PANEL_WIDTH;
  const fastest = Math.max(...rows.flatMap(({ rates }) => rates[panel] ?? []));
  const length = (rate: number): number => Math.round((BAR_WIDTH * rate) / fastest);
  const bars = rows.flatMap(({ isPeer, rates }, row) => {
    const rounds = rates[panel] ?? [];
    const median = percentile(rounds, 0.5);
    const [low, high] = [left + length(Math.min(...rounds)), left + length(Math.max(...rounds))];
    const y = TOP + row * ROW_HEIGHT;
    const paint = isPeer ? 'class="peer" fill="#afb8c1"' : 'class="ours" fill="#54aeff"';
    return [
      `<rect x="${left}" y="${y}" width="${length(median)}" height="${BAR_HEIGHT}" ${paint}/>`,
      `<path d="M${low} ${y + 4}v8m0 -4H${high}m0 -4v8" fill="none" stroke="#1f2328"/>`,
      text(high + 6, y + 13, median.toFixed(1)),
    ];
  });
  return [text(left, TOP - 10, panels[panel] as string, 'font-weight="bold"'), ...bars];
}

export function drawChart(chart: Chart): string {
  const { title, notes, panels, rows } = chart;
  const notesTop = TOP + rows.length * ROW_HEIGHT + LINE_HEIGHT;
  const [width, height] = [
    2 * MARGIN + NAME_WIDTH + panels.length * PANEL_WIDTH,
    notesTop + notes.length * LINE_HEIGHT,
  ];
  return [
    `<svg xmlns="http://www.w3.org/2000/svg" width="${width}" height="${height}" viewBox="0 0 ${width} ${height}"`,
    '  role="img" font-family="Helvetica, Arial, sans-serif" font-size="13" fill="#1f2328">',
    `<title>${escaped(title)}</title>`,
    `<style>${DARK_STYLE}</style>`,
    `<rect class="background" width="${width}" height="${height}" rx="6" fill="#ffffff"/>`,
    text(MARGIN, 28, title, 'font-size="16" font-weight="bold"'),
    ...rows.map(({ name }, row) => text(MARGIN, TOP + row * ROW_HEIGHT + 13, name)),
    ...panels.flatMap((_, panel) => drawPanel(chart, panel)),
    ...notes.map((note, line) => text(MARGIN, notesTop + line * LINE_HEIGHT, note, 'font-size="12"')),
    '</svg>\n',
  ].join('\n');
}
