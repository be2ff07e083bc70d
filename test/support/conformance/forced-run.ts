// Serves a model with its reference's choices forced, and judges both the log-probabilities and our own choices.
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { sumOf } from '../../../src/bench/sum.js';
import { metricOf, type RunningServer, startServer } from '../server.js';
import { type CheckOptions, checkLogprobs, describeResult, limitFor, readReference } from './check-logprobs.js';
import { readSpec, sizeIn } from './model-spec.js';
import { modelPath } from './synth-model.js';

/** One operation's choices in one step on one rank, against the reference's. */
interface ChoiceReport {
  readonly kind: 'experts' | 'keys';
  readonly name: string;
  readonly rows: number;
  readonly differing: number;
  /** The widest that the reference had on a candidate that we flipped, in standard deviations of the row's scores. */
  readonly margin: number;
  /** Of the row's largest weight. */
  readonly weightError: number;
}

export interface Verdict {
  readonly ok: boolean;
  readonly text: string;
}

const PRELOAD = new URL('../../conformance/forced/preload.mjs', import.meta.url).href;

/** A choice compares two scores, and each may be off as far as a log-probability may. */
const SCORES_IN_A_CHOICE = 2;

function judgeChoices(kind: ChoiceReport['kind'], all: readonly ChoiceReport[], limit: number): Verdict {
  const reports = all.filter((report) => report.kind === kind);
  const worst = (field: 'margin' | 'weightError'): ChoiceReport | undefined =>
    reports.reduce((a, b) => (a === undefined || b[field] > a[field] ? b : a), reports[0]);
  const [rows, differing] = [sumOf(reports, ({ rows }) => rows), sumOf(reports, ({ differing }) => differing)];
  const [margin, weightError] = [worst('margin')?.margin ?? 0, worst('weightError')?.weightError ?? 0];
  const ok = rows > 0 && margin <= SCORES_IN_A_CHOICE * limit && weightError <= limit;
  const ties = differing > 0 ? `, by margins of up to ${margin.toPrecision(2)} (${worst('margin')?.name})` : '';
  const weights = kind === 'experts' ? `; weights within ${weightError.toPrecision(2)}` : '';
  return { ok, text: `${ok ? 'ok' : 'FAIL'} ${kind}: ${differing} of ${rows} choices differ${ties}${weights}` };
}

async function judgeDrafts(server: RunningServer): Promise<Verdict> {
  const drafted = await metricOf(server, 'vllm:spec_decode_num_draft_tokens_total');
  const accepted = await metricOf(server, 'vllm:spec_decode_num_accepted_tokens_total');
  const ok = accepted > 0 && accepted < drafted;
  return { ok, text: `${ok ? 'ok' : 'FAIL'} drafts: ${accepted} of ${drafted} accepted` };
}

export interface ForcedOptions extends Omit<CheckOptions, 'forced'> {
  /** Whether `args` ask for drafts, so that some must be accepted and some not. */
  readonly drafts?: boolean | undefined;
  readonly env?: NodeJS.ProcessEnv | undefined;
  /** Is given the server once the checks have ended. */
  readonly inspect?: ((server: RunningServer) => void) | undefined;
}

export async function runForced(model: string, args: readonly string[], options: ForcedOptions): Promise<Verdict[]> {
  const [reference, spec] = [readReference(model), readSpec(model)];
  const folder = mkdtempSync(join(tmpdir(), 'octavo-choices-'));
  const reportPath = join(folder, 'choices.jsonl');
  writeFileSync(reportPath, '');
  const env = { ...process.env, ...options.env };
  let server: RunningServer | undefined;
  try {
    server = await startServer([modelPath(model), '--max-restarts', '0', '--autotune-seconds', '0', ...args], {
      ...options.env,
      NODE_OPTIONS: `${env.NODE_OPTIONS ?? ''} --import ${PRELOAD}`,
      OCTAVO_TEST_REFERENCE: model,
      OCTAVO_TEST_CHOICES_REPORT: reportPath,
    });
    const results = await checkLogprobs(server.url, reference, { ...options, forced: true });
    const lines = readFileSync(reportPath, 'utf8').split('\n').slice(0, -1);
    const reports = lines.map((line) => JSON.parse(line) as ChoiceReport);
    const { p90 } = limitFor(reference, options.coarse);
    const longest = options.tokens ?? Math.max(...reference.sequences.map(({ tokens }) => tokens.length));
    const topK = sizeIn(spec, 'attention.indexer.top_k');
    return [
      ...results.map((result) => ({ ok: result.ok, text: describeResult(result) })),
      ...(sizeIn(spec, 'expert_count') > 0 ? [judgeChoices('experts', reports, p90)] : []),
      ...(topK > 0 && longest > topK ? [judgeChoices('keys', reports, p90)] : []),
      ...(options.drafts ? [await judgeDrafts(server)] : []),
    ];
  } finally {
    if (server) options.inspect?.(server);
    await server?.stop();
    rmSync(folder, { recursive: true });
  }
}
