import { fixed, formatTable, type Line } from '../table.js';
import type { Load, Outcome, UrlReport } from './drive.js';
import type { Figures } from './figures.js';

const COLUMNS: Readonly<Record<string, (figures: Figures) => number | undefined>> = {
  'Prefill tok/s': (figures) => figures.prefillTokensPerSecond,
  'Decode tok/s': (figures) => figures.decodeTokensPerSecond,
  'Output tok/s': (figures) => figures.outputTokensPerSecond,
  'First ms p50': (figures) => figures.firstTokenMs.p50,
  'First ms p99': (figures) => figures.firstTokenMs.p99,
  'Gap ms p50': (figures) => figures.betweenTokensMs?.p50,
  'Gap ms p99': (figures) => figures.betweenTokensMs?.p99,
};

export const loadName = ({ concurrency, promptLength, outputLength }: Load): string =>
  `${concurrency} at once, ${promptLength} tokens in, ${outputLength} out`;

const figureIn = (outcome: Outcome | undefined, heading: string): number =>
  (outcome && !('error' in outcome) ? COLUMNS[heading]?.(outcome) : undefined) ?? Number.NaN;

function lineOf(streams: number, prompt: number, output: number, cell: (heading: string) => string): Line {
  const cells = Object.keys(COLUMNS).map((heading) => [heading, cell(heading)]);
  return { Streams: streams, In: Math.round(prompt), Out: Math.round(output), ...Object.fromEntries(cells) };
}

/** As Markdown: a table for each server, and one of their ratios. */
export function formatUrlReport({ servers, loads }: UrlReport): string {
  const parts = servers.flatMap(({ url, model, notes }, server) => {
    const remarks = notes.map((note) => `Note: ${note}.`);
    const lines = loads.map((load) => {
      const outcome = load.outcomes[server] as Outcome;
      if ('error' in outcome) {
        remarks.push(`Failed at ${loadName(load)}: ${outcome.error}`);
        return lineOf(load.concurrency, load.promptLength, load.outputLength, () => 'failed');
      }
      const { promptTokens, outputTokens } = outcome;
      return lineOf(load.concurrency, promptTokens, outputTokens, (heading) => fixed(figureIn(outcome, heading), 1));
    });
    return [formatTable(`${model} at ${url}`, lines), ...remarks];
  });
  if (servers.length === 2) {
    const ratios = loads.map(({ concurrency, promptLength, outputLength, outcomes: [first, second] }) =>
      lineOf(concurrency, promptLength, outputLength, (heading) =>
        fixed(figureIn(first, heading) / figureIn(second, heading)),
      ),
    );
    parts.push(formatTable('The first over the second', ratios));
  }
  return parts.join('\n\n');
}
