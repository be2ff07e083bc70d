// Serves a model under the virtual GPU's launch-only mode, which checks and counts each launch and runs none.
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from 'vitest';
import { send } from '../api/harness.js';
import { readWork, type Work } from '../support/emulator/counters.js';
import { type RunningServer, startServer } from '../support/server.js';
import { temporaryFolder } from '../support/temporary.js';

export interface Workload {
  /** The lengths of prompts that are sent together. Each gets a few tokens. */
  readonly prompts: readonly number[];
  /** This many short sequences then decode together, and end one by one, so that steps of every size are seen. */
  readonly streams: number;
  readonly fields?: object;
}

export interface Served {
  /** Rank 0's, until it was ready and after that. */
  readonly start: Work;
  readonly serving: Work;
  /** The largest share of its GPU's memory that any rank held after any step. */
  readonly memoryShare: number;
  readonly metrics: string;
}

const PRELOAD = new URL('preload.mjs', import.meta.url).href;
const PROMPTS_A_REQUEST = 512;
const LONE_STREAMS = 12;

async function complete({ url }: RunningServer, prompt: number[][], tokens: number, fields?: object): Promise<void> {
  const body = { prompt, max_tokens: tokens, ignore_eos: true, ...fields };
  const { json } = await send(`${url}/v1/completions`, body);
  expect(json).toMatchObject({ usage: { completion_tokens: prompt.length * tokens } });
}

async function drive(server: RunningServer, { prompts, streams, fields }: Workload): Promise<void> {
  // Each starts with a token of its own, so that none is found in the prefix cache.
  await complete(
    server,
    prompts.map((length, index) => Array<number>(length).fill(index + 1)),
    8,
    fields,
  );
  const batches = [];
  for (let left = streams, tokens = 96; left > 0; tokens -= 4) {
    const count = batches.length < LONE_STREAMS ? 1 : Math.min(left, PROMPTS_A_REQUEST, 4 * (streams - left));
    batches.push(complete(server, Array(count).fill([0, 0, 0]), Math.max(tokens, 16), fields));
    left -= count;
  }
  await Promise.all(batches);
}

export async function serveLaunchOnly(
  modelPath: string,
  flags: readonly string[],
  workload: Workload,
): Promise<Served> {
  const [counters, memory] = ['work.jsonl', 'memory.txt'].map((file) => join(temporaryFolder(), file)) as [
    string,
    string,
  ];
  const server = await startServer(
    [
      modelPath,
      '--device',
      'cuda',
      '--dtype',
      'float16',
      '--max-restarts',
      '0',
      '--autotune-seconds',
      '0',
      '--kv-offloading-size',
      '0.1',
      ...flags,
    ],
    {
      NODE_OPTIONS: `--import ${PRELOAD}`,
      XDG_CACHE_HOME: temporaryFolder(),
      OCTAVO_EMULATOR_CHECKS: 'none',
      OCTAVO_EMULATOR_DEVICES: '16',
      OCTAVO_EMULATOR_COUNTERS: counters,
      OCTAVO_TEST_MEMORY_REPORT: memory,
    },
  );
  try {
    const start = readWork(counters);
    writeFileSync(counters, '');
    await drive(server, workload);
    const metrics = await (await fetch(`${server.url}/metrics`)).text();
    const shares = readFileSync(memory, 'utf8').trim().split('\n').map(Number);
    return { start, serving: readWork(counters), memoryShare: Math.max(...shares), metrics };
  } finally {
    await server.stop();
  }
}

/** The kernels that serving launched and that the start never ran. */
export function uncheckedKernels({ start, serving }: Served): string[] {
  const checked = new Set(start.kernels.map(({ kernel }) => kernel));
  return [...new Set(serving.kernels.map(({ kernel }) => kernel))].filter((kernel) => !checked.has(kernel));
}
