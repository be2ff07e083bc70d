// A run's speeds as an SVG: against concurrency at the shortest prompt, and against context at the lowest concurrency.
import type { Load, UrlReport } from './drive.js';
import type { Figures } from './figures.js';

const [WIDTH, HEIGHT, LEFT, RIGHT, ABOVE, BELOW] = [250, 170, 62, 18, 38, 52];
const [MARGIN, LINE] = [16, 20];
const [PANEL_WIDTH, PANEL_HEIGHT] = [LEFT + WIDTH + RIGHT, ABOVE + HEIGHT + BELOW];
/** They differ in lightness and in their dashes too. */
const PENS = ['stroke="#0969da" fill="#0969da"', 'stroke="#d4760a" fill="#d4760a" stroke-dasharray="6 3"'];

const MEASURES: readonly (readonly [title: string, of: (figures: Figures) => number | undefined])[] = [
  ['Output of all streams', (figures) => figures.outputTokensPerSecond],
  ['Decoding of one stream', (figures) => figures.decodeTokensPerSecond],
  ['Prefill', (figures) => figures.prefillTokensPerSecond],
];

interface Sweep {
  readonly label: string;
  readonly loads: UrlReport['loads'];
  xOf(load: Load): number;
}

const escaped = (words: string): string =>
  words.replace(/[<>&\p{Cc}]/gu, (mark) => (mark < ' ' ? ' ' : `&#${mark.charCodeAt(0)};`));
const text = (x: number, y: number, words: string, attributes: string = ''): string =>
  `<text x="${x.toFixed(1)}" y="${y.toFixed(1)}" ${attributes}>${escaped(words)}</text>`;
const short = (value: number): string =>
  value.toLocaleString('en-US', { notation: 'compact', maximumSignificantDigits: 3 });
const size = (value: number): string => (value % 1024 === 0 ? `${value / 1024}K` : String(value));

/** From zero, in three to five steps of 1, 2 or 5 times a power of ten. */
function ticksTo(most: number): number[] {
  const power = 10 ** Math.floor(Math.log10(most / 5));
  const step = power * ([1, 2, 5].find((factor) => 5 * factor * power >= most) ?? 10);
  return Array.from({ length: 1 + Math.ceil(most / step) }, (_, at) => at * step);
}

function drawPanel({ label, loads, xOf }: Sweep, [title, of]: (typeof MEASURES)[number], servers: number): string[] {
  const series = Array.from({ length: servers }, (_, server) =>
    loads
      .map(({ outcomes: { [server]: outcome } }) => (outcome && !('error' in outcome) ? of(outcome) : undefined))
      .map((rate) => (Number.isFinite(rate) ? rate : undefined)),
  );
  const ticks = ticksTo(Math.max(0, ...series.flat().map((rate) => rate ?? 0)) || 1);
  const logs = loads.map((load) => Math.log(xOf(load)));
  const [low, span] = [Math.min(...logs), Math.max(...logs) - Math.min(...logs)];
  const xs = logs.map((log) => WIDTH * (span > 0 ? 0.05 + (0.9 * (log - low)) / span : 0.5));
  const yOf = (rate: number): number => HEIGHT * (1 - rate / (ticks.at(-1) as number));
  let labelledAt = Number.NEGATIVE_INFINITY;
  const labels = loads.flatMap((load, at) => {
    if ((xs[at] as number) - labelledAt < 30) return [];
    labelledAt = xs[at] as number;
    return text(labelledAt, HEIGHT + 17, size(xOf(load)), 'text-anchor="middle"');
  });
  const lines = series.map((rates, server) => {
    const points = rates.map((rate, at) =>
      rate === undefined ? undefined : [xs[at] as number, yOf(rate)].map((each) => each.toFixed(1)),
    );
    // A load that failed leaves a gap.
    const path = points.map((point, at) => (point ? `${points[at - 1] ? 'L' : 'M'}${point.join(' ')}` : '')).join('');
    const marks = points.map((point) =>
      point ? `<circle cx="${point[0]}" cy="${point[1]}" r="3.5" stroke="none"/>` : '',
    );
    return `<g ${PENS[server]}><path d="${path}" fill="none" stroke-width="2"/>${marks.join('')}</g>`;
  });
  return [
    text(0, -14, `${title}, tok/s`, 'font-weight="bold"'),
    ...ticks.map((tick) => `<path d="M0 ${yOf(tick).toFixed(1)}h${WIDTH}" stroke="${tick ? '#d8dee4' : '#59636e'}"/>`),
    ...ticks.map((tick) => text(-8, yOf(tick) + 4, short(tick), 'text-anchor="end"')),
    ...labels,
    text(WIDTH / 2, HEIGHT + 36, label, 'text-anchor="middle" fill="#59636e"'),
    ...lines,
  ];
}

function sweepsOf(all: UrlReport['loads']): Sweep[] {
  const loads = all.filter(({ outputLength }) => outputLength === all[0]?.outputLength);
  const least = (of: keyof Load): number => Math.min(...loads.map((load) => load[of]));
  const along = (axis: keyof Load, fixed: keyof Load, label: string): Sweep => ({
    label,
    loads: loads.filter((load) => load[fixed] === least(fixed)).sort((a, b) => a[axis] - b[axis]),
    xOf: (load) => load[axis],
  });
  return [
    along('concurrency', 'promptLength', `Streams, with prompts of ${size(least('promptLength'))} tokens`),
    along('promptLength', 'concurrency', `Prompt tokens, ${least('concurrency')} at once`),
  ];
}

export function plotUrlReport({ servers, loads }: UrlReport): string {
  const hasFailures = loads.some(({ outcomes }) => outcomes.some((outcome) => 'error' in outcome));
  const title = `Speed with replies of ${loads[0]?.outputLength} tokens${hasFailures ? '; loads that failed have no point' : ''}`;
  const top = 2 * MARGIN + (1 + servers.length) * LINE - MARGIN / 2;
  const [width, height] = [MARGIN + MEASURES.length * PANEL_WIDTH, top + 2 * PANEL_HEIGHT];
  const legend = servers.flatMap(({ model, url }, server) => {
    const y = 2 * MARGIN + (1 + server) * LINE;
    return [
      `<path d="M${MARGIN} ${y - 4}h28" stroke-width="2" ${PENS[server]}/>`,
      text(MARGIN + 36, y, `${model} at ${url}`),
    ];
  });
  const panels = sweepsOf(loads).flatMap((sweep, row) =>
    MEASURES.flatMap((measure, column) => [
      `<g transform="translate(${column * PANEL_WIDTH + LEFT} ${top + row * PANEL_HEIGHT + ABOVE})">`,
      ...drawPanel(sweep, measure, servers.length),
      '</g>',
    ]),
  );
  return [
    `<svg xmlns="http://www.w3.org/2000/svg" width="${width}" height="${height}" viewBox="0 0 ${width} ${height}"`,
    '  role="img" font-family="Helvetica, Arial, sans-serif" font-size="13" fill="#1f2328">',
    `<title>${title}</title>`,
    `<rect width="${width}" height="${height}" rx="6" fill="#ffffff"/>`,
    text(MARGIN, 28, title, 'font-size="16" font-weight="bold"'),
    ...legend,
    ...panels,
    '</svg>\n',
  ].join('\n');
}
