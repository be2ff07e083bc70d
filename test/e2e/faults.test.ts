import { chmodSync, cpSync, linkSync, readFileSync, truncateSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { packagePath } from '../../src/package-root.js';
import { send } from '../api/harness.js';
import { NO_CUDA } from '../support/kernels.js';
import {
  descriptorsOf,
  isRunning,
  metricOf,
  type RunningServer,
  spawnCli,
  startServer,
  workersOf,
} from '../support/server.js';
import { temporaryFolder } from '../support/temporary.js';
import { DEMO_ANSWERS, type DemoCompletion } from '../support/text/demo.js';

const CPU: readonly string[] = ['--device', 'cpu', '--threads', '1'];
const PATIENCE = { timeout: 300_000, interval: 5 };
const STORY = { prompt: 'Once upon a time', max_tokens: 150, ignore_eos: true };

async function serve(args: readonly string[], env?: NodeJS.ProcessEnv): Promise<RunningServer> {
  const server = await startServer(args, env);
  onTestFinished(async () => void (await server.stop()));
  return server;
}

/** Resolves once the request is in the engine. */
function openStream({ url }: RunningServer, body: object): Promise<Response> {
  const streamed = { ...body, stream: true, stream_options: { include_usage: true } };
  return fetch(`${url}/v1/completions`, { method: 'POST', body: JSON.stringify(streamed) });
}

async function readStream(response: Response): Promise<{ texts: string[]; logprobs: number[]; usage: unknown }> {
  const reply = { texts: [] as string[], logprobs: [] as number[], usage: undefined };
  for (const [, data] of (await response.text()).matchAll(/^data: (\{.*)$/gm)) {
    const { choices, usage, error } = JSON.parse(data as string);
    if (error) throw new Error(error.message);
    reply.usage = usage ?? reply.usage;
    for (const { index, text, logprobs } of choices) {
      reply.texts[index] = (reply.texts[index] ?? '') + text;
      reply.logprobs.push(...(logprobs?.token_logprobs ?? []).map(Number));
    }
  }
  return reply;
}

const signalWorker = ({ pid }: { pid: number }, signal: NodeJS.Signals): boolean =>
  process.kill(workersOf(pid)[0] as number, signal);

test('streams whose worker is killed end as they would have without that', async () => {
  const bodies = [
    { ...STORY, temperature: 0, structured_outputs: { regex: '( [a-z]{2,6}){200}' } },
    { ...STORY, temperature: 1.5, n: 2, seed: 5 },
    { ...STORY, temperature: 1.5 },
    { ...STORY, temperature: 0, prompt: '<think>', logit_bias: { 1008: -100 }, thinking_token_budget: 140 },
    { ...STORY, temperature: 0, frequency_penalty: 2, presence_penalty: 2, repetition_penalty: 1.5 },
    { ...STORY, temperature: 0, ignore_eos: false, min_tokens: 140 },
    { ...STORY, temperature: 0, echo: true, logprobs: 1 },
  ];
  const run = async (kills: number): Promise<Awaited<ReturnType<typeof readStream>>[]> => {
    const server = await serve([...CPU, '--dtype', 'float32', '--seed', '3']);
    const replies = [];
    for (const body of bodies) replies.push(readStream(await openStream(server, body)));
    if (kills > 0) {
      await vi.waitUntil(async () => (await metricOf(server, 'vllm:num_requests_running')) === bodies.length, PATIENCE);
      signalWorker(server, 'SIGKILL');
      await server.waitFor(/killed by SIGKILL.*restarting the workers/);
      expect((await send(`${server.url}/health`)).status).toBe(503);
      expect(await metricOf(server, 'vllm:generation_tokens_total')).toBeLessThan(6 * STORY.max_tokens);
    }
    const whole = await Promise.all(replies);
    expect([
      await metricOf(server, 'octavo_worker_restarts_total'),
      (await send(`${server.url}/health`)).status,
    ]).toEqual([kills, 200]);
    return whole;
  };
  const undisturbed = await run(0);
  expect(await run(1)).toEqual(
    undisturbed.map((reply) => ({ ...reply, logprobs: reply.logprobs.map((value) => expect.closeTo(value, 2)) })),
  );
});

test.skipIf(NO_CUDA || process.env.OCTAVO_TEST_GPU === 'real')('a reply goes on after its GPU is lost', async () => {
  const flags = ['--device', 'cuda', '--max-model-len', '64', '--max-num-seqs', '2'];
  const server = await serve(flags, { OCTAVO_EMULATOR_FAULTS: 'device-lost:900', OCTAVO_EMULATOR_CHECKS: '' });
  const { prompt, max_tokens, text } = DEMO_ANSWERS.completions[1] as DemoCompletion;
  for (let asked = 0; (await metricOf(server, 'octavo_worker_restarts_total')) === 0; asked++) {
    expect(asked).toBeLessThan(20);
    expect((await readStream(await openStream(server, { prompt, max_tokens, temperature: 0 }))).texts).toEqual([text]);
  }
  expect(server.output()).toMatch(/rank 0 failed: .*restarting the workers/);
});

describe('SIGTERM', () => {
  test('refuses new requests, lets an open one end, and exits with 0', async () => {
    const server = await serve([...CPU, '--shutdown-timeout', '600']);
    // Held still, so that the request cannot end first.
    signalWorker(server, 'SIGSTOP');
    const stream = await openStream(server, { ...STORY, max_tokens: 20 });
    const exited = server.stop();
    await server.waitFor(/draining/);
    const refused = await send(`${server.url}/v1/completions`, STORY);
    expect([refused.status, refused.json.error.message]).toEqual([503, 'the server is shutting down']);
    expect([(await send(`${server.url}/health`)).status, await metricOf(server, 'octavo_engine_ready')]).toEqual([
      503, 0,
    ]);
    signalWorker(server, 'SIGCONT');
    expect((await readStream(stream)).usage).toMatchObject({ completion_tokens: 20 });
    expect(await exited).toMatchObject({ code: 0, stderr: '' });
  });

  test('waits no longer than --shutdown-timeout', async () => {
    const server = await serve([...CPU, '--shutdown-timeout', '0.2']);
    const workers = workersOf(server.pid);
    signalWorker(server, 'SIGSTOP');
    const stream = await openStream(server, STORY);
    const exited = server.stop();
    await expect(readStream(stream)).rejects.toThrow('the server is shutting down');
    expect([(await exited).code, workers.filter(isRunning)]).toEqual([0, []]);
  });
});

test.each([
  ['as its workers start', /listening on/],
  ['as it serves', /ready at/],
  ['in a restart', /restarting the workers/],
])('SIGKILL of the server %s leaves no worker, and no memory with a name', async (moment, line) => {
  const cli = spawnCli(['serve', '--port', '0', '--tp', '2', ...CPU]);
  let dead: number[] = [];
  if (moment === 'in a restart') {
    await cli.waitFor(/ready at/);
    dead = workersOf(cli.pid);
    signalWorker(cli, 'SIGKILL');
  }
  await cli.waitFor(line);
  const workers = await vi.waitUntil(() => {
    const live = workersOf(cli.pid).filter((pid) => !dead.includes(pid));
    return live.length === 2 && live;
  }, PATIENCE);
  const held = [cli.pid, ...workers].flatMap(descriptorsOf);
  const mapped = [cli.pid, ...workers].map((pid) => readFileSync(`/proc/${pid}/maps`, 'utf8'));
  process.kill(cli.pid, 'SIGKILL');
  expect(held).toContain('/memfd:octavo (deleted)');
  expect([...held, ...mapped].join('\n')).not.toMatch(/\/dev\/shm|SYSV/);
  await vi.waitUntil(() => !workers.some(isRunning), PATIENCE);
});

describe('a model file', () => {
  test('that is cut while in use is named in the log, and a restart does not load it', async () => {
    const folder = temporaryFolder();
    const part = join(folder, 'glm5-demo-Q4_K_M-00003-of-00003.gguf');
    cpSync(packagePath('demo'), folder, { recursive: true });
    const server = await serve([folder, ...CPU]);
    truncateSync(part, 1000);
    await server.waitFor(/00003-of-00003.gguf was cut from \d+ to 1000 bytes while in use/);
    const { prompt, max_tokens, text } = DEMO_ANSWERS.completions[0] as DemoCompletion;
    expect((await readStream(await openStream(server, { prompt, max_tokens, temperature: 0 }))).texts).toEqual([text]);
    signalWorker(server, 'SIGSTOP');
    const stream = await openStream(server, STORY);
    signalWorker(server, 'SIGKILL');
    await expect(readStream(stream)).rejects.toThrow(/was cut/);
    const { code, stderr } = await server.exited;
    expect([code, stderr]).toEqual([1, expect.stringMatching(/^octavo: .*was cut.*will not be loaded.*\n$/)]);
  });

  test('that gets a hard link and a chmod is loaded again', async () => {
    const folder = temporaryFolder();
    const part = join(folder, 'glm5-demo-Q4_K_M-00003-of-00003.gguf');
    cpSync(packagePath('demo'), folder, { recursive: true });
    const server = await serve([folder, ...CPU]);
    linkSync(part, `${part}.backup`);
    chmodSync(part, 0o400);
    signalWorker(server, 'SIGKILL');
    await server.waitFor(/restarting the workers/);
    const { prompt, max_tokens, text } = DEMO_ANSWERS.completions[0] as DemoCompletion;
    expect((await readStream(await openStream(server, { prompt, max_tokens, temperature: 0 }))).texts).toEqual([text]);
  });
});
