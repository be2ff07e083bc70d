// Octavo as its users meet it: a server, and streamed completions over HTTP.

import OpenAI from 'openai';
import { sumOf } from '../../src/bench/sum.js';
import { MIB } from '../../src/units.js';
import { startServer } from '../../test/support/server.js';
import { cpuSeconds, peakResidentBytes, withDescendants } from '../processes.js';
import { type Arrival, type Contender, TOP_K } from './workload.js';

/** On each rank. */
export const CACHE_BYTES = 128 * MIB;

export interface Setup {
  readonly modelPath: string;
  readonly dtype: 'int8' | 'float16';
  readonly ranks: number;
  /** On each rank. */
  readonly threads: number;
  readonly context: number;
}

export interface PeakMemory {
  /** The sum of every process's own peak. */
  readonly bytes: number;
  readonly processes: number;
}

function peakMemory(server: number): PeakMemory {
  const processes = withDescendants(server);
  return { bytes: sumOf(processes, peakResidentBytes), processes: processes.length };
}

export async function withOctavo<T>(
  { modelPath, dtype, ranks, threads, context }: Setup,
  use: (contender: Contender) => Promise<T>,
): Promise<T & { memory: PeakMemory }> {
  const flags = { dtype, tp: ranks, threads, 'max-model-len': context, 'kv-cache-memory-bytes': CACHE_BYTES };
  const server = await startServer([
    modelPath,
    ...['--device=cpu', '--served-model-name=bench', '--no-enable-prefix-caching', '--speculative-config.method=none'],
    ...Object.entries(flags).map(([name, value]) => `--${name}=${value}`),
  ]);
  const client = new OpenAI({ baseURL: `${new URL(server.url).origin}/v1`, apiKey: 'none', maxRetries: 0 });
  try {
    const result = await use({
      cpuSeconds: () => sumOf(withDescendants(server.pid), cpuSeconds),
      async generate(prompts, tokens, temperature, onFirstTokens) {
        const request = { model: 'bench', prompt: [...prompts], max_tokens: tokens, temperature, seed: 1 };
        const extras = { top_k: TOP_K, ignore_eos: true, return_token_ids: true };
        const streams = prompts.map((): Arrival[] => []);
        for await (const chunk of await client.completions.create({ ...request, ...extras, stream: true })) {
          const time = performance.now();
          const wasPrefilling = streams.some(({ length }) => length === 0);
          for (const choice of chunk.choices as { index: number; token_ids?: number[] }[]) {
            streams[choice.index]?.push(...(choice.token_ids ?? []).map((token) => ({ token, time })));
          }
          if (wasPrefilling && streams.every(({ length }) => length > 0)) onFirstTokens?.();
        }
        return streams;
      },
    });
    return { ...result, memory: peakMemory(server.pid) };
  } finally {
    await server.stop();
  }
}
