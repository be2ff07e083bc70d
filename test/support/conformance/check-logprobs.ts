// Holds a running server's log-probabilities against a reference, through /v1/completions alone. The figure for a
// position is the mean absolute error of the reference's five best log-probabilities.
import { readFileSync } from 'node:fs';
import { type IncomingMessage, request } from 'node:http';
import { text } from 'node:stream/consumers';

interface Sequence {
  readonly tokens: readonly number[];
  readonly topIds: readonly (readonly number[])[];
  readonly topLogprobs: readonly (readonly number[])[];
}

export interface Reference {
  readonly model: string;
  readonly sha256: string;
  readonly sequences: readonly Sequence[];
}

export interface Limit {
  readonly median: number;
  readonly p90: number;
}

export interface CheckResult extends Limit {
  readonly check: string;
  readonly most: number;
  readonly ok: boolean;
}

export interface CheckOptions {
  /** The wider limit, for int8 operands and the FP8 cache only. */
  readonly coarse?: boolean | undefined;
  /** Shortens the prompts, for slow runs. The sparse models need more than 64. */
  readonly tokens?: number | undefined;
  /** The server follows the reference's choices and tokens (forced/), so no position may pass the limit for p90. */
  readonly forced?: boolean | undefined;
}

/** A server, and the sequence that it is asked about. */
interface Subject {
  readonly url: string;
  readonly sequence: Sequence;
  /** The tokens that a forced server samples, whatever it thinks of them. */
  readonly forcedTokens: readonly number[];
}

type Top = Readonly<Record<string, number>>;
type Wanted = readonly (readonly [token: string, logprob: number])[];

interface Logprobs {
  readonly tokens: readonly string[];
  readonly token_logprobs: readonly number[];
  readonly top_logprobs: readonly Top[];
}

/** Charged when a wanted token is not among the server's best 20, or is not a number. */
const MISSING = 10;

const readJson = <T>(path: string): T =>
  JSON.parse(readFileSync(new URL(`../../conformance/${path}`, import.meta.url), 'utf8')) as T;

export const readReference = (name: string): Reference => readJson(`expected/${name}.json`);

/** Through node:http, because fetch gives up after 300 s and an emulated GPU may take longer. */
function post(url: string, body: object): Promise<IncomingMessage> {
  return new Promise((resolve, reject) => {
    const options = { method: 'POST', agent: false, headers: { 'content-type': 'application/json' } };
    request(`${url}/v1/completions`, options, resolve).on('error', reject).end(JSON.stringify(body));
  });
}

/** A greedy completion's logprobs, once they have the right length and each sampled token is the one due. */
async function complete(
  { url, forcedTokens }: Omit<Subject, 'sequence'>,
  prompt: readonly number[],
  maxTokens: number,
  echo: boolean,
): Promise<Logprobs> {
  const settings = { temperature: 0, logprobs: 20, ignore_eos: true, return_tokens_as_token_ids: true };
  const response = await post(url, { prompt, max_tokens: maxTokens, echo, ...settings });
  const body = await text(response);
  if (response.statusCode !== 200) throw new Error(`HTTP ${response.statusCode}: ${body}`);
  const [{ logprobs }] = (JSON.parse(body) as { choices: [{ logprobs: Logprobs }] }).choices;
  const firstSampled = echo ? prompt.length : 0;
  const length = firstSampled + maxTokens;
  if (logprobs.tokens.length !== length) throw new Error(`${logprobs.tokens.length} entries, expected ${length}`);
  for (let i = echo ? 1 : 0; i < length; i++) {
    const [top, own] = [logprobs.top_logprobs[i] as Top, logprobs.token_logprobs[i]];
    if (top[logprobs.tokens[i] as string] !== own)
      throw new Error(`entry ${i}: token_logprobs and top_logprobs disagree`);
    if (i < firstSampled) continue;
    const forced = forcedTokens[prompt.length + i - firstSampled];
    if (forced === undefined ? own !== Math.max(...Object.values(top)) : logprobs.tokens[i] !== `token_id:${forced}`)
      throw new Error(`entry ${i}: not the ${forced === undefined ? 'greedy' : 'forced'} token`);
  }
  return logprobs;
}

function distance(wanted: Wanted, top: Top | undefined): number {
  const gaps = wanted.map(([token, logprob]) =>
    Number.isFinite(top?.[token]) ? Math.abs((top?.[token] as number) - logprob) : MISSING,
  );
  return gaps.reduce((sum, gap) => sum + gap) / wanted.length;
}

const idOf = (token: string): number => Number(token.split(':')[1]);

const bestOf = (top: Top): Wanted =>
  Object.entries(top)
    .sort((a, b) => b[1] - a[1])
    .slice(0, 5);

/** One server's answers, as the reference for another's. */
export async function recordReference(url: string, model: string, prompts: readonly number[][]): Promise<Reference> {
  const record = async (tokens: number[]): Promise<Sequence> => {
    const best = (await complete({ url, forcedTokens: [] }, tokens, 1, true)).top_logprobs.slice(1).map(bestOf);
    const topIds = best.map((top) => top.map(([token]) => idOf(token)));
    return { tokens, topIds, topLogprobs: best.map((top) => top.map(([, logprob]) => logprob)) };
  };
  return { model, sha256: '', sequences: await Promise.all(prompts.map(record)) };
}

/** The reference's best tokens after reading up to `position`. */
function wantedAt({ topIds, topLogprobs }: Sequence, position: number): Wanted {
  return (topIds[position] as number[]).map((id, k) => [`token_id:${id}`, topLogprobs[position]?.[k] as number]);
}

async function prefill(subject: Subject): Promise<number[]> {
  const { sequence } = subject;
  const { top_logprobs } = await complete(subject, sequence.tokens, 1, true);
  return top_logprobs.slice(1).map((top, position) => distance(wantedAt(sequence, position), top));
}

/** Growing prompts without echo, which a prefix cache may serve in part. */
async function extend(subject: Subject): Promise<number[]> {
  const { sequence } = subject;
  const errors: number[] = [];
  for (const share of [0.01, 0.2, 0.41, 0.42, 0.8, 1]) {
    const length = Math.ceil(share * sequence.tokens.length);
    const { top_logprobs } = await complete(subject, sequence.tokens.slice(0, length), 1, false);
    errors.push(distance(wantedAt(sequence, length - 1), top_logprobs[0]));
  }
  return errors;
}

/** Decoding must report what the reference has for forced tokens, and otherwise what prefill reports for its own. */
async function decode(subject: Subject, index: number): Promise<number[]> {
  const { sequence, forcedTokens } = subject;
  const prompt = sequence.tokens.slice(0, Math.ceil(0.7 * sequence.tokens.length));
  const steps = 32 - 5 * index;
  if (forcedTokens.length > 0) {
    const { top_logprobs } = await complete(
      subject,
      prompt,
      Math.min(steps, forcedTokens.length - prompt.length),
      false,
    );
    return top_logprobs.map((top, step) => distance(wantedAt(sequence, prompt.length - 1 + step), top));
  }
  const decoded = await complete(subject, prompt, steps, false);
  const ids = decoded.tokens.map(idOf);
  const scored = await complete(subject, [...prompt, ...ids], 1, true);
  return decoded.top_logprobs.map((top, step) => distance(bestOf(top), scored.top_logprobs[prompt.length + step]));
}

/** The last two have fewer positions, where a few near-tied experts or keys move the tail further. */
const CHECKS = [
  { check: 'prefill', errorsOf: prefill, slack: 1 },
  { check: 'extend', errorsOf: extend, slack: 5 },
  { check: 'decode', errorsOf: decode, slack: 2 },
] as const;

export function limitFor({ model }: Reference, isCoarse: boolean = false): Limit {
  const { exact, coarse } = readJson<{ exact: Limit; coarse: Record<string, Limit> & { default: Limit } }>(
    'tolerances.json',
  );
  return isCoarse ? (coarse[model] ?? coarse.default) : exact;
}

export async function checkLogprobs(
  url: string,
  reference: Reference,
  options: CheckOptions = {},
): Promise<CheckResult[]> {
  const limit = limitFor(reference, options.coarse);
  const subjects = reference.sequences.map((sequence) => ({
    url,
    sequence: { ...sequence, tokens: sequence.tokens.slice(0, options.tokens) },
    forcedTokens: options.forced ? sequence.tokens : [],
  }));
  const results: CheckResult[] = [];
  for (const { check, errorsOf, slack } of CHECKS) {
    // The sequences are unrelated and run side by side, so one that reads another's cache shows.
    const errors = (await Promise.all(subjects.map((subject, index) => errorsOf(subject, index)))).flat();
    errors.sort((a, b) => a - b);
    const quantile = (share: number): number => errors[Math.floor(share * (errors.length - 1))] as number;
    const [median, p90, most] = [quantile(0.5), quantile(0.9), quantile(1)];
    const isTailWithin = options.forced ? most <= limit.p90 : p90 <= limit.p90 * slack;
    results.push({ check, median, p90, most, ok: median <= limit.median * Math.min(slack, 1.5) && isTailWithin });
  }
  return results;
}

export function describeResult({ check, median, p90, most, ok }: CheckResult): string {
  return `${ok ? 'ok' : 'FAIL'} ${check}: median ${median.toFixed(4)}, p90 ${p90.toFixed(4)}, most ${most.toFixed(4)}`;
}
