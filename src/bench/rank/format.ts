import { fixed, formatTable, type Line, megabytes, percent } from '../table.js';
import type { StepCase } from './generated-rank.js';
import type { KernelFigure, RankReport, StepFigure } from './measure.js';

const caseName = ({ rows, sequences, context }: StepCase): string =>
  `${rows === sequences ? 'Decode' : 'Prefill'}, ${rows} ${rows === 1 ? 'row' : 'rows'}, context ${context}`;

function stepLine(step: StepFigure, bandwidth: number): Line {
  const floor = step.leastBytes / bandwidth;
  return {
    Step: caseName(step),
    ms: fixed(1000 * step.seconds),
    'Tokens/s': fixed(step.rows / step.seconds, 0),
    'Least MB': megabytes(step.leastBytes),
    'Floor ms': fixed(1000 * floor),
    'Over the floor': `${fixed(step.seconds / floor)}x`,
  };
}

function kernelLine({ operation, types, instances, seconds, leastBytes }: KernelFigure, bandwidth: number): Line {
  return {
    Operation: operation,
    Weights: [...new Set(types.split(' '))].join(' '),
    Instances: instances,
    Microseconds: fixed(1e6 * seconds, 1),
    'Least MB': leastBytes > 0 ? megabytes(leastBytes) : '',
    'Share of copy bandwidth': leastBytes > 0 ? percent(leastBytes / seconds / bandwidth) : '',
  };
}

/** As Markdown. `more` adds columns to a kernel's line. */
export function formatRankReport(report: RankReport, more?: (kernel: KernelFigure) => Line): string {
  const { device, size, ranks, layers, weightBytes, copyBandwidth, steps, kernels } = report;
  const parts = [
    `One of ${ranks} ranks of ${size === 'full' ? 'GLM-5' : 'a miniature GLM-5'}, with ${layers} layers and ` +
      `${fixed(weightBytes / 1e9)} GB of generated weights, on ${device}.\n` +
      `Copies move ${fixed(copyBandwidth / 1e9, 0)} GB/s, reads and writes together. The rank works alone, so it ` +
      "exchanges nothing and selects every row's keys itself.",
  ];
  if (report.emulated) parts.push('This ran on the virtual GPU: its figures are not timings.');
  const stepLines = steps.map((step) => stepLine(step, copyBandwidth));
  if (steps.length > 0) parts.push(formatTable('Steps', stepLines));
  for (const name of new Set(kernels.map(caseName))) {
    const own = kernels.filter((kernel) => caseName(kernel) === name);
    const lines = own.map((kernel) => ({ ...kernelLine(kernel, copyBandwidth), ...more?.(kernel) }));
    parts.push(formatTable(name, lines));
  }
  return parts.join('\n\n');
}
