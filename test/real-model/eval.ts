// `octavo eval` against llama-perplexity: each measures what Q4_K_M costs beside Q8_0.
import { rmSync } from 'node:fs';
import type { EvalReport } from '../../src/eval/report.js';
import { pathOf, runProgram } from '../support/real-model.js';
import { runCli } from '../support/server.js';

const [CHUNKS, CONTEXT] = ['4', '512'];
const TOLERANCES = { perplexity: 0.01, 'KL divergence': 0.1 };

async function ours(type: string, ...words: string[]): Promise<EvalReport> {
  const text = ['--text', pathOf('prose.txt'), '--context', CONTEXT, '--chunks', CHUNKS];
  const { code, stdout, stderr } = await runCli([
    'eval',
    pathOf(`${type}.gguf`),
    ...text,
    '--device',
    'cpu',
    '--json',
    ...words,
  ]);
  if (code !== 0) throw new Error(stderr);
  return JSON.parse(stdout) as EvalReport;
}

/**
 * llama.cpp rounds as Octavo does in each mode. From 32 rows on it hands a matmul to BLAS, which does not round the
 * activations. With fewer, its own kernels round them to int8.
 */
const MICRO_BATCH: Readonly<Record<string, string>> = { float16: CONTEXT, auto: '16' };

function theirs(type: string, dtype: string, ...words: string[]): string {
  const text = [
    '-f',
    pathOf('prose.txt'),
    '-c',
    CONTEXT,
    '-b',
    CONTEXT,
    '-ub',
    MICRO_BATCH[dtype] as string,
    '--chunks',
    CHUNKS,
    '--no-warmup',
    '--no-escape',
  ];
  const saved = ['--kl-divergence-base', pathOf('base.kld')];
  return runProgram('llama-perplexity', ['-m', pathOf(`${type}.gguf`), ...text, '-t', '1', ...saved, ...words]);
}

export async function checkEval(dtype: string): Promise<string> {
  const base = await ours('Q8_0', '--dtype', dtype, '--save', pathOf('base.eval'));
  const { perplexity, against } = await ours('Q4_K_M', '--dtype', dtype, '--against', pathOf('base.eval'));
  const [theirBase, theirCost] = [theirs('Q8_0', dtype), theirs('Q4_K_M', dtype, '--kl-divergence')];
  for (const name of ['base.eval', 'base.kld']) rmSync(pathOf(name));
  const rows = [
    ['Q8_0', 'perplexity', base.perplexity.value, /Final estimate: PPL = ([\d.]+)/.exec(theirBase)],
    ['Q4_K_M', 'perplexity', perplexity.value, /Mean PPL\(Q\) +: +([\d.]+)/.exec(theirCost)],
    ['Q4_K_M', 'KL divergence', against?.klDivergence.value ?? Number.NaN, /Mean +KLD: +([\d.]+)/.exec(theirCost)],
  ] as const;
  const results = rows.map(([type, what, value, match]) => {
    const gap = value / Number(match?.[1]) - 1;
    const words = `${type}'s ${what} is ${value.toPrecision(5)}, and ${match?.[1]} in llama.cpp: ${(100 * gap).toFixed(2)}%`;
    return { words, ok: Math.abs(gap) <= TOLERANCES[what] };
  });
  const figures = results.map(({ words }) => words).join('; ');
  if (!results.every(({ ok }) => ok)) throw new Error(figures);
  return figures;
}
