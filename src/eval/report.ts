// The figures of `octavo eval`. An error is one standard error, with the positions taken as independent.
import { percentile } from '../bench/percentile.js';

export interface Estimate {
  readonly value: number;
  readonly error: number;
}

export interface Comparison {
  /** The model that the file was saved from. */
  readonly model: string;
  readonly perplexity: Estimate;
  /** Ours over the base's. */
  readonly perplexityRatio: Estimate;
  readonly klDivergence: Estimate & Readonly<Record<'p50' | 'p90' | 'p99' | 'p999' | 'max', number>>;
  readonly sameTopToken: Estimate;
}

export interface EvalReport {
  readonly model: string;
  readonly context: number;
  readonly chunks: number;
  readonly scoredTokens: number;
  readonly perplexity: Estimate;
  readonly against?: Comparison | undefined;
}

/** By scored position. */
export interface Scores {
  readonly losses: number[];
  readonly baseLosses: number[];
  readonly divergences: number[];
  readonly sameTops: number[];
}

function meanOf(values: readonly number[]): Estimate {
  const value = values.reduce((sum, each) => sum + each, 0) / values.length;
  const squares = values.reduce((sum, each) => sum + (each - value) ** 2, 0);
  return { value, error: Math.sqrt(squares / values.length / Math.max(1, values.length - 1)) };
}

export function perplexityOf(losses: readonly number[]): Estimate {
  const { value, error } = meanOf(losses);
  return { value: Math.exp(value), error: Math.exp(value) * error };
}

export function compare(model: string, { losses, baseLosses, divergences, sameTops }: Scores): Comparison {
  const [p50, p90, p99, p999, max] = [0.5, 0.9, 0.99, 0.999, 1].map((share) => percentile(divergences, share)) as [
    number,
    number,
    number,
    number,
    number,
  ];
  return {
    model,
    perplexity: perplexityOf(baseLosses),
    perplexityRatio: perplexityOf(losses.map((loss, at) => loss - (baseLosses[at] as number))),
    klDivergence: { ...meanOf(divergences), p50, p90, p99, p999, max },
    sameTopToken: meanOf(sameTops),
  };
}

export function formatReport({ model, context, chunks, scoredTokens, perplexity, against }: EvalReport): string {
  const shown = ({ value, error }: Estimate, digits: number, scale: number = 1): string =>
    `${(scale * value).toFixed(digits)} ± ${(scale * error).toFixed(digits)}`;
  const rows = [['Perplexity', shown(perplexity, 4)]];
  if (against) {
    const { p50, p90, p99, p999, max } = against.klDivergence;
    rows.push(
      ["The base's", shown(against.perplexity, 4)],
      ['Their ratio', shown(against.perplexityRatio, 4)],
      ['KL divergence, mean', shown(against.klDivergence, 6)],
      ['  median, p90, p99', [p50, p90, p99].map((value) => value.toFixed(6)).join(', ')],
      ['  p99.9, most', [p999, max].map((value) => value.toFixed(6)).join(', ')],
      ['Same top token, %', shown(against.sameTopToken, 2, 100)],
    );
  }
  const title = `${model}${against ? ` against ${against.model}` : ''}: ${scoredTokens} tokens scored, in ${chunks} chunks of ${context}`;
  return [title, '', ...rows.map(([name = '', figures]) => `${name.padEnd(22)}${figures}`)].join('\n');
}
