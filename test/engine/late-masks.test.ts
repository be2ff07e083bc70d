// Steps that pause before their sampler, on real devices.
import { expect, test } from 'vitest';
import type { Engine } from '../../src/engine/types.js';
import { answers, observedEngine } from '../speculation/demo.js';
import { countWork } from '../support/emulator/counters.js';
import { collect, GREEDY, requestFor } from '../support/engine/requests.js';
import { FULL, NO_COUNTERS, NO_CUDA } from '../support/kernels.js';

const constraints = { url: new URL('parity-constraints.mjs', import.meta.url).href, settings: undefined };
const PROMPT = answers.completions[2]?.promptIds.slice(0, 6) as number[];

async function tokensOf(engine: Engine, prompt: number[], fields: Parameters<typeof requestFor>[1]): Promise<number[]> {
  return (await collect(engine.generate(requestFor(prompt, fields)))).samples[0]?.tokens as number[];
}

/** A request for each token, with its mask given beforehand. */
async function expectedTokens(count: number): Promise<{ constrained: number[]; free: number[] }> {
  const { engine } = await observedEngine({ speculativeConfig: { method: 'none' } });
  const constrained: number[] = [];
  while (constrained.length < count) {
    const parity = (constrained.at(-1) ?? 0) % 3 === 0 ? 0 : 1;
    const allowedTokens = Array.from({ length: engine.info.vocabularySize / 2 }, (_, half) => 2 * half + parity);
    const sampling = { ...GREEDY, allowedTokens };
    constrained.push(...(await tokensOf(engine, [...PROMPT, ...constrained], { maxTokens: 1, sampling })));
  }
  return { constrained, free: await tokensOf(engine, PROMPT, { maxTokens: count }) };
}

const runs = (['cpu', 'cuda'] as const).flatMap((device) =>
  (['none', 'mtp'] as const).map((method) => ({ device, method })),
);

test.for(runs)(
  'prompt, slow and absent masks give the right tokens on $device, with drafts from $method',
  async ({ device, method }, { skip }) => {
    skip(device === 'cuda' && (NO_CUDA || (!FULL && method === 'none')));
    const maxTokens = device === 'cpu' ? 40 : 6;
    const { constrained, free } = await expectedTokens(maxTokens);
    const speculativeConfig = method === 'mtp' ? { method, numSpeculativeTokens: 2 } : { method };
    // Prompts are read in chunks beside the first streams, in steps that a GPU runs in halves.
    const chunked = { maxNumSeqs: 4, maxNumBatchedTokens: 12, dboPrefillTokenThreshold: 2 };
    const { engine } = await observedEngine({
      device,
      tensorParallelSize: 2,
      speculativeConfig,
      constraints,
      ...chunked,
    });
    const slowMs = device === 'cpu' ? 50 : 2000;
    const descriptions = [{}, { looksAhead: true }, { slowMs, looksAhead: true }, undefined];
    const outputs = await Promise.all(
      descriptions.map((constraint) => tokensOf(engine, PROMPT, { maxTokens, constraint })),
    );
    expect(constrained).not.toEqual(free);
    expect(outputs).toEqual([constrained, constrained, constrained, free]);
  },
);

test.skipIf(NO_COUNTERS)(
  'a step that pauses for its masks is two graphs, with the kernels of one that does not',
  async () => {
    const workFor = (constraint: object | undefined) =>
      countWork(async () => {
        const { engine } = await observedEngine({ device: 'cuda', speculativeConfig: { method: 'none' }, constraints });
        await tokensOf(engine, PROMPT, { maxTokens: 4, constraint });
        await engine.close();
      });
    const [whole, paused] = [await workFor(undefined), await workFor({})];
    expect(paused.graphLaunches).toBe(whole.graphLaunches + 3);
    expect([paused.launches, paused.graphsMade]).toEqual([whole.launches, whole.graphsMade]);
    expect(paused.kernels.map(({ kernel }) => kernel)).toEqual(whole.kernels.map(({ kernel }) => kernel));
  },
);
