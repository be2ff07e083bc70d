import { readdirSync } from 'node:fs';
import { expect, test } from 'vitest';
import {
  type CheckOptions,
  checkLogprobs,
  describeResult,
  readReference,
} from '../support/conformance/check-logprobs.js';
import { runForced, type Verdict } from '../support/conformance/forced-run.js';
import { readSpec, sizeIn } from '../support/conformance/model-spec.js';
import { modelPath } from '../support/conformance/synth-model.js';
import { startServer } from '../support/server.js';

export const ALL_MODELS = readdirSync(new URL('expected', import.meta.url)).map((file) => file.replace('.json', ''));

export const RANK_COUNTS = [1, 3, 8];

export interface Run extends Pick<CheckOptions, 'tokens'> {
  readonly model: string;
  readonly ranks: number;
  /** Either is held to the coarse limit, and a run with neither to the exact one. */
  readonly lossy?: 'int8' | 'fp8' | undefined;
  /** From the MTP block, or from the lookup in a model without one. Absent: the server's default. */
  readonly drafts?: boolean;
  /** The server makes its own choices of experts and keys, as it does for users. */
  readonly unforced?: boolean;
  readonly flags?: readonly string[];
}

export const each = (models: readonly string[], counts: readonly number[]): Run[] =>
  models.flatMap((model) => counts.map((ranks) => ({ model, ranks })));

export const MLA_MODELS = ALL_MODELS.filter((model) => sizeIn(readSpec(model), 'attention.kv_lora_rank') > 0);

export const FLASH_MODELS = ALL_MODELS.filter((model) => sizeIn(readSpec(model), 'kda.head_dim') > 0);

/** Pages of 16 tokens, so that a short sequence reaches every shard. */
export const sharded = (dcp: number, ...more: string[]): string[] => [
  '-dcp',
  String(dcp),
  '--block-size',
  '16',
  ...more,
];

/** Grouped-query attention has no FP8 cache. */
const cachesOf = (model: string): Run['lossy'][] => (MLA_MODELS.includes(model) ? [undefined, 'fp8'] : [undefined]);

/** Every model at every rank count, in each cache format that it has, with and without drafts. */
export const MATRIX: Run[] = each(ALL_MODELS, RANK_COUNTS).flatMap((run) =>
  cachesOf(run.model).flatMap((lossy) => [false, true].map((drafts) => ({ ...run, lossy, drafts }))),
);

function speculationFlags({ model, drafts }: Run): string[] {
  if (drafts === undefined) return [];
  const method =
    sizeIn(readSpec(model), 'nextn_predict_layers') > 0 ? { method: 'mtp' } : { method: 'ngram', prompt_lookup_min: 1 };
  return ['-sc', JSON.stringify(drafts ? { ...method, num_speculative_tokens: 3 } : { method: 'none' })];
}

async function runUnforced(model: string, args: readonly string[], options: CheckOptions): Promise<Verdict[]> {
  const server = await startServer([modelPath(model), ...args]);
  try {
    const results = await checkLogprobs(server.url, readReference(model), options);
    return results.map((result) => ({ ok: result.ok, text: describeResult(result) }));
  } finally {
    await server.stop();
  }
}

/** Declares a test for each run: it serves the model, and holds it against its reference. */
export function testRuns(device: 'cpu' | 'cuda', runs: readonly Run[]): void {
  for (const run of runs) {
    const { model, ranks, lossy, flags = [], tokens, drafts, unforced } = run;
    const args = ['--tp', String(ranks), '--dtype', lossy === 'int8' ? 'int8' : 'float16'];
    args.push(...(lossy === 'fp8' ? ['--kv-cache-dtype', 'fp8'] : []), ...speculationFlags(run), ...flags);
    const name = `${model} ${args.join(' ')}${tokens ? `, ${tokens} tokens` : ''}${unforced ? ', unforced' : ''}`;
    test(name, { timeout: 3_600_000 }, async ({ annotate }) => {
      const options = { tokens, drafts, coarse: lossy !== undefined };
      const verdicts = await (unforced ? runUnforced : runForced)(model, ['--device', device, ...args], options);
      await annotate(verdicts.map(({ text }) => text).join('\n'));
      expect(verdicts.filter(({ ok }) => !ok).map(({ text }) => text)).toEqual([]);
    });
  }
}
