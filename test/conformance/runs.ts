import { readdirSync } from 'node:fs';
import { expect, test } from 'vitest';
import { startServer } from '../support/server.js';
import { type CheckOptions, checkLogprobs, describeResult, readReference } from './check-logprobs.js';
import { modelPath } from './synth-model.js';

export const ALL_MODELS = readdirSync(new URL('expected', import.meta.url)).map((file) => file.replace('.json', ''));

export interface Run extends Omit<CheckOptions, 'coarse'> {
  readonly model: string;
  readonly ranks: number;
  /** Either is held to the coarse limit, and a run with neither to the exact one. */
  readonly lossy?: 'int8' | 'fp8';
  readonly flags?: readonly string[];
}

/** Declares a test for each run: it serves the model, and holds it against its reference. */
export function testRuns(device: 'cpu' | 'cuda', runs: readonly Run[]): void {
  for (const { model, ranks, lossy, flags = [], ...options } of runs) {
    const args = ['--tp', String(ranks), '--dtype', lossy === 'int8' ? 'int8' : 'float16', ...flags];
    if (lossy === 'fp8') args.push('--kv-cache-dtype', 'fp8');
    test(`${model} ${args.join(' ')}${options.tokens ? `, ${options.tokens} tokens` : ''}`, async () => {
      const server = await startServer([modelPath(model), '--device', device, ...args]);
      try {
        const results = await checkLogprobs(server.url, readReference(model), {
          ...options,
          coarse: lossy !== undefined,
        });
        expect(results.filter(({ ok }) => !ok).map(describeResult)).toEqual([]);
      } finally {
        await server.stop();
      }
    });
  }
}
