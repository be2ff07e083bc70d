import { readdirSync, readFileSync } from 'node:fs';
import { gunzipSync } from 'node:zlib';
import { expect, onTestFinished, test } from 'vitest';
import { send } from '../api/harness.js';
import { NO_CUDA } from '../support/kernels.js';
import { type RunningServer, runCli, startServer } from '../support/server.js';
import { temporaryFolder } from '../support/temporary.js';

interface TraceEvent {
  readonly ph: string;
  readonly name: string;
  readonly pid: number;
  readonly tid: number;
  readonly ts: number;
  readonly dur: number;
  readonly args: Record<string, unknown>;
}

async function profiled(config: object, ...flags: string[]): Promise<RunningServer> {
  const server = await startServer(['--profiler-config', JSON.stringify(config), '--max-model-len', '64', ...flags]);
  onTestFinished(async () => void (await server.stop()));
  return server;
}

const post = ({ url }: RunningServer, route: string): Promise<Response> => fetch(`${url}/${route}`, { method: 'POST' });

async function complete({ url }: RunningServer): Promise<unknown> {
  const body = { prompt: 'The capital of France is', max_tokens: 6, temperature: 0, logprobs: 2, ignore_eos: true };
  return (await send(`${url}/v1/completions`, body)).json.choices;
}

/** The slices of each track, by its process's name and its own. */
function tracksOf(text: string): Record<string, TraceEvent[]> {
  const events: TraceEvent[] = JSON.parse(text).traceEvents;
  const nameOf = (kind: string, id: 'pid' | 'tid', slice: TraceEvent) =>
    events.find((event) => event.name === kind && event[id] === slice[id])?.args.name;
  const tracks: Record<string, TraceEvent[]> = {};
  for (const slice of events.filter(({ ph }) => ph === 'X')) {
    const name = `${nameOf('process_name', 'pid', slice)}: ${nameOf('thread_name', 'tid', slice)}`;
    tracks[name] = [...(tracks[name] ?? []), slice].sort((a, b) => a.ts - b.ts);
  }
  return tracks;
}

test.each(NO_CUDA ? ['cpu'] : ['cpu', 'cuda'])(
  'a profile on %s has every step and operation, on one clock',
  async (device) => {
    const folder = temporaryFolder();
    const flags = [
      '--device',
      device,
      '--tp',
      '2',
      '-sc',
      '{"num_speculative_tokens":1}',
      '--dbo-prefill-token-threshold',
      '2',
    ];
    const server = await profiled({ profiler: 'torch', torch_profiler_dir: folder }, ...flags);
    const plain = await complete(server);
    expect((await post(server, 'stop_profile')).status).toBe(400);
    expect([(await post(server, 'start_profile')).status, (await post(server, 'start_profile')).status]).toEqual([
      200, 400,
    ]);
    expect(await complete(server)).toEqual(plain);
    const { path } = await (await post(server, 'stop_profile')).json();
    expect(readdirSync(folder).map((name) => `${folder}/${name}`)).toEqual([path]);

    const tracks = tracksOf(gunzipSync(readFileSync(path)).toString());
    for (const slices of Object.values(tracks)) {
      for (const [index, { ts }] of slices.slice(1).entries()) {
        const before = slices[index] as TraceEvent;
        expect(ts).toBeGreaterThan(before.ts + before.dur - 1);
      }
    }
    const steps = [1, 2].flatMap((slot) => tracks[`scheduler: steps in flight ${slot}`] ?? []);
    expect(steps.find(({ name }) => name === 'step 1')?.args).toMatchObject({ tokens: 5, outputs: 1, running: 1 });
    expect(tracks['scheduler: scheduler']).toHaveLength(2 * steps.length);
    for (const rank of ['rank 0', 'rank 1']) {
      for (const step of steps) {
        const own = tracks[`${rank}: steps`]?.find(({ name }) => name === step.name) as TraceEvent;
        // A GPU's clock is tied to the host's a moment late.
        expect(own.ts).toBeGreaterThan(step.ts);
        expect(own.ts + own.dur).toBeLessThan(step.ts + step.dur + (device === 'cuda' ? 1e6 : 0));
      }
      const names = tracks[`${rank}: operations`]?.map(({ name }) => name) ?? [];
      expect(names.filter((name) => name === 'sample')).toHaveLength(steps.length);
      expect(names).toEqual(expect.arrayContaining(['blk.0.attend', 'next_draft (draft)']));
      expect(`${rank}: overlapped all-reduces` in tracks).toBe(device === 'cuda');
    }
  },
);

test('a profile skips its delay, ends by itself, and can be taken again', async () => {
  const folder = `${temporaryFolder()}/new`;
  const config = { torch_profiler_dir: folder, delay_iterations: 1, max_iterations: 2, torch_profiler_use_gzip: false };
  const server = await profiled(config, '--device', 'cpu', '-sc', '{"method":"none"}');
  for (const round of [1, 2]) {
    expect((await post(server, 'start_profile')).status).toBe(200);
    await complete(server);
    await server.waitFor(new RegExp(`(the profile is [^]*){${round}}`));
    const { path } = await (await post(server, 'stop_profile')).json();
    const tracks = tracksOf(readFileSync(path, 'utf8'));
    expect(tracks['rank 0: steps']).toHaveLength(2);
    expect(tracks['scheduler: steps in flight 2']?.[0]?.args.tokens).toBe(1);
  }
  expect(readdirSync(folder)).toHaveLength(2);
});

test('profiling is off without its flag, and a wrong config is refused', async () => {
  const server = await profiled({ profiler: null }, '--device', 'cpu');
  expect((await post(server, 'start_profile')).status).toBe(404);
  const { code, stderr } = await runCli(['serve', '--profiler-config.profiler', 'cuda']);
  expect([code, stderr]).toEqual([1, expect.stringContaining('only "torch"')]);
});
