// What the prefix cache and chunked prefill give an agent's long conversation.

import { parseArgs } from 'node:util';
import { percentile } from '../../src/bench/percentile.js';
import { type EngineArgs, engineConfig } from '../../src/engine/config/config.js';
import { startEngine } from '../../src/engine/start.js';
import type { Engine } from '../../src/engine/types.js';
import { modelPath } from '../../test/support/conformance/synth-model.js';
import { requestFor } from '../../test/support/engine/requests.js';
import { Recorder } from '../../test/support/engine/scripted-engine.js';
import { Random } from '../../test/support/random.js';

const { values } = parseArgs({
  options: {
    model: { type: 'string' },
    tokens: { type: 'string', default: '20000' },
    budget: { type: 'string', default: '256' },
    device: { type: 'string', default: 'cpu' },
    tp: { type: 'string', default: '1' },
  },
});
const historyTokens = Number(values.tokens);
const budget = Number(values.budget);
const REPLY_TOKENS = 32;
const QUESTION_TOKENS = 64;

interface Turn {
  readonly firstTokenSeconds: number;
  readonly cachedTokens: number;
  readonly output: number[];
}

async function takeTurn(engine: Engine, prompt: number[]): Promise<Turn> {
  const start = performance.now();
  const turn = { firstTokenSeconds: 0, cachedTokens: 0, output: [] as number[] };
  for await (const event of engine.generate(requestFor(prompt, { maxTokens: REPLY_TOKENS }))) {
    if (event.type === 'prompt') turn.cachedTokens = event.cachedTokens;
    else {
      turn.firstTokenSeconds ||= (performance.now() - start) / 1000;
      turn.output.push(...event.tokens);
    }
  }
  return turn;
}

/** The seconds between a stream's tokens while another request's prompt is read. */
async function gapsDuringPrefill(engine: Engine, prompt: number[]): Promise<number[]> {
  const gaps: number[] = [];
  let prefill: Promise<unknown> | undefined;
  let isRead = false;
  let last = 0;
  for await (const event of engine.generate(requestFor([1], { maxTokens: historyTokens }))) {
    if (event.type !== 'tokens') continue;
    const now = performance.now();
    if (prefill) gaps.push((now - last) / 1000);
    last = now;
    if (isRead) break;
    prefill ??= engine
      .generate(requestFor(prompt, { maxTokens: 1 }))
      [Symbol.asyncIterator]()
      .next()
      .then(() => {
        isRead = true;
      });
  }
  await prefill;
  return gaps;
}

const observer = new Recorder();
const engine = await startEngine(
  engineConfig({
    modelPath: values.model ?? modelPath('glm5-long'),
    tensorParallelSize: Number(values.tp),
    device: values.device as EngineArgs['device'],
    maxNumBatchedTokens: budget,
    maxNumSeqs: 2,
    maxModelLen: historyTokens + 2 * REPLY_TOKENS + QUESTION_TOKENS,
  }),
  observer,
);
try {
  const random = new Random(1);
  const text = (length: number): number[] => Array.from({ length }, () => random.below(engine.info.vocabularySize));
  await takeTurn(engine, text(Math.min(budget, historyTokens)));
  observer.reports.length = 0;

  const history = text(historyTokens);
  const first = await takeTurn(engine, history);
  const fullSteps = observer.reports
    .flatMap(({ steps }) => steps)
    .filter(({ tokens }) => tokens === budget)
    .map(({ rankSeconds }) => Math.max(...rankSeconds));
  const second = await takeTurn(engine, [...history, ...first.output, ...text(QUESTION_TOKENS)]);
  const gap = percentile(await gapsDuringPrefill(engine, text(historyTokens)), 0.99);

  const seconds = (value: number): string => `${value.toFixed(3)} s`;
  const [median, late] = [percentile(fullSteps, 0.5), percentile(fullSteps, 0.99)];
  console.log(`${observer.notices.join('\n')}

First token, on a history of ${historyTokens} tokens
  first turn     ${seconds(first.firstTokenSeconds)}
  second turn    ${seconds(second.firstTokenSeconds)}, with ${second.cachedTokens} tokens cached
  ratio          ${(first.firstTokenSeconds / second.firstTokenSeconds).toFixed(1)} (target: at least 20 at 20000 tokens)

A running stream, during a prefill of ${historyTokens} tokens
  p99 gap        ${seconds(gap)}
  a step of ${budget} tokens of the first turn: median ${seconds(median)}, p99 ${seconds(late)}
  gap in steps   ${(gap / median).toFixed(2)} of the median, ${(gap / late).toFixed(2)} of the p99 (target: at most 2)`);
} finally {
  await engine.close();
}
