// Twenty agents take turns on a server whose device cache holds five. Then one stream decodes beside requests that are
// restored from host memory, and beside as many that the device holds, in turn.
// Usage: npm run bench:agents -- [--tokens 3000] [--rounds 15] [SERVE'S FLAGS, after another --]
import { setTimeout as sleep } from 'node:timers/promises';
import { parseArgs } from 'node:util';
import { percentile } from '../../src/bench/percentile.js';
import { fixed } from '../../src/bench/table.js';
import { driveAgents, formatAgentReport } from '../../src/bench/url/agents.js';
import { Client } from '../../src/bench/url/client.js';
import { promptOf, wordCounter } from '../../src/bench/url/prompts.js';
import { Noise } from '../../src/checks/noise.js';
import { modelPath } from '../../test/support/conformance/synth-model.js';
import { metricOf, startServer } from '../../test/support/server.js';

const { values, positionals } = parseArgs({
  options: { tokens: { type: 'string', default: '3000' }, rounds: { type: 'string', default: '15' } },
  allowPositionals: true,
});
const [AGENTS, ON_DEVICE, TURNS, TURN_TOKENS, REPLY_TOKENS, PAGE_SIZE] = [20, 5, 4, 32, 16, 16];
const [STREAM_TOKENS, REQUEST_INTERVAL_MS] = [600, 100];
const promptLength = Number(values.tokens);
const pages = ON_DEVICE * Math.ceil((promptLength + TURNS * (TURN_TOKENS + 2 * REPLY_TOKENS)) / PAGE_SIZE);
const flags = `--dtype float16 -sc.method none --block-size ${PAGE_SIZE} --num-gpu-blocks-override ${pages} --kv-offloading-size 2`;

const server = await startServer([modelPath('glm5-long'), ...flags.split(' '), ...positionals]);
try {
  const settings = { chat: false, timeoutSeconds: 600 };
  const workload = { agents: AGENTS, turns: TURNS, promptLength, turnLength: TURN_TOKENS, outputLength: REPLY_TOKENS };
  console.log(
    formatAgentReport(await driveAgents({ targets: [server], concurrency: 1, seed: 1, ...settings, ...workload })),
  );

  const [client, noise] = [new Client(server, settings), new Noise(2)];
  const wordsFor = await wordCounter([client], noise);
  const prompts = Array.from({ length: 2 * ON_DEVICE }, () => promptOf(noise, wordsFor(promptLength)));
  for (const prompt of prompts) await client.complete(prompt, 4);
  let turn = 0;
  const rateBeside = async (nextPrompt: () => string): Promise<number> => {
    let isRunning = true;
    const stream = client.complete('one two', STREAM_TOKENS).finally(() => (isRunning = false));
    while (isRunning) await Promise.all([client.complete(nextPrompt(), 4), sleep(REQUEST_INTERVAL_MS)]);
    const { arrivals, sentAt } = await stream;
    return (1000 * STREAM_TOKENS) / ((arrivals.at(-1) as number) - sentAt);
  };
  const restored = (): Promise<number> => metricOf(server, 'octavo_kv_offload_host_tokens_total');
  const [ratios, rates]: [number[], number[]] = [[], []];
  for (let round = 0; round < Number(values.rounds); round++) {
    const before = await restored();
    const moving = await rateBeside(() => prompts[++turn % prompts.length] as string);
    rates.push((((await restored()) - before) * moving) / STREAM_TOKENS);
    ratios.push(moving / (await rateBeside(() => prompts[turn % prompts.length] as string)));
  }
  const [low, median, high] = [0.25, 0.5, 0.75].map((share) => fixed(percentile(ratios, share), 3));
  console.log(
    `\nWhile ${fixed(percentile(rates, 0.5), 0)} tokens a second are restored, a stream keeps ${median} of its speed (quartiles ${low} and ${high}).`,
  );
} finally {
  await server.stop();
}
