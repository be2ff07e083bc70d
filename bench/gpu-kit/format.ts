// A report as Markdown, for the terminal and for docs/performance.md.
import type { GpuInfo } from '../../src/addon/types.js';
import { formatRankReport } from '../../src/bench/rank/format.js';
import type { KernelFigure, RankReport } from '../../src/bench/rank/measure.js';
import { sumOf } from '../../src/bench/sum.js';
import { fixed, formatTable, type Line, percent } from '../../src/bench/table.js';
import { plainWorkIn } from './plain-work.js';
import { type Report, resultOf, tally } from './report.js';
import type { RouteTimes } from './routes.js';

export const EMULATED = 'This ran on the virtual GPU: its figures are not timings.';

const timingsOf = (report: Report): RankReport[] =>
  ['kernels', 'rank-share'].flatMap((part) => resultOf<RankReport>(report, part, 'rank') ?? []);

/** Empty unless PyTorch timed every matmul of the kernel. */
function besideTorch(report: Report, kernel: KernelFigure): Line {
  const torch = sumOf(plainWorkIn(kernel), (work) => Number(resultOf(report, 'pytorch', JSON.stringify(work))));
  if (!(torch > 0)) return {};
  return {
    'PyTorch float16, microseconds': fixed(1e6 * torch, 1),
    'Our speed over its': percent(torch / kernel.seconds),
  };
}

function constantsOf({ parts }: Report): string[] {
  const figures = Object.entries(parts.constants?.[0]?.results ?? {});
  const lines = figures.map(([name, value]) => ({ Constant: name, Measured: String(value) }));
  return lines.length > 0 ? [formatTable('Constants', lines)] : [];
}

function routesOf({ parts }: Report): string[] {
  const timed = (parts.routes ?? []).flatMap(({ name, results }) =>
    results.times ? { name, ...(results.times as RouteTimes) } : [],
  );
  if (timed.length === 0) return [];
  const lines = timed.map(({ name, microseconds }) => ({
    Route: name,
    ...Object.fromEntries(Object.entries(microseconds).map(([rows, time]) => [`${rows} rows`, fixed(time, 1)])),
  }));
  const descriptions = timed.map(({ name, description }) => `- \`${name}\`: ${description}`).join('\n');
  return [formatTable('An all-reduce of width 6,144, in microseconds', lines), descriptions];
}

export function formatReport(report: Report): string {
  const gpu = resultOf<GpuInfo[]>(report, 'host', 'gpus')?.[0]?.name ?? 'an unknown GPU';
  const torch = resultOf<string>(report, 'pytorch', 'version');
  const timings = timingsOf(report);
  const outcomes = Object.entries(report.parts).map(([name, jobs]) => ({ Part: name, Jobs: tally(jobs) }));
  return [
    `From the GPU kit of Octavo ${report.build}, on ${gpu}, ${report.startedAt.slice(0, 10)}` +
      `${torch ? `, beside PyTorch ${torch}` : ''}.${report.finished ? '' : ' The run was cut short.'}`,
    ...timings.map((rank) => formatRankReport(rank, (kernel) => besideTorch(report, kernel))),
    ...constantsOf(report),
    ...routesOf(report),
    formatTable('Outcome', outcomes),
    ...(report.warning ? [report.warning] : []),
  ].join('\n\n');
}

const [BEGIN, END] = ['<!-- gpu-kit: begin -->', '<!-- gpu-kit: end -->'];

/** Replaces the page's measured part, or adds one. Throws unless the report holds real timings. */
export function withMeasurements(page: string, report: Report): string {
  const timings = timingsOf(report);
  if (report.warning || timings.some(({ emulated }) => emulated)) throw new Error(EMULATED);
  if (report.size !== 'full') throw new Error('The report is of a run with --small.');
  if (!timings.some(({ steps, kernels }) => steps.length + kernels.length > 0))
    throw new Error('The report holds no timing.');
  const part = `${BEGIN}\n\n${formatReport(report)}\n\n${END}`;
  const [begin, end] = [page.indexOf(BEGIN), page.indexOf(END)];
  if (begin < 0 && end < 0) return `${page.trimEnd()}\n\n## Measured on a GPU\n\n${part}\n`;
  if (begin < 0 || end < begin) throw new Error(`The page should have ${BEGIN} and then ${END}.`);
  return page.slice(0, begin) + part + page.slice(end + END.length);
}
