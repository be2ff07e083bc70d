// Many clients against the demo model on the CPU, on loopback, while its workers are killed or heavy clients join in.
import { once } from 'node:events';
import { Agent, get } from 'node:http';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { Random } from '../support/random.js';
import {
  descriptorsOf,
  isRunning,
  memoryOf,
  metricOf,
  type RunningServer,
  startServer,
  workersOf,
} from '../support/server.js';
import { ask, type Outcome } from './client.js';
import { heavyClients, longestPause } from './heavy-clients.js';
import { randomQuestion } from './workload.js';

export interface SoakSettings {
  readonly requests: number;
  readonly connections: number;
  readonly kills: number;
  /** How many times each kind of heavy client comes. A restart pauses every stream, so use these or kills. */
  readonly heavyRounds: number;
  readonly ranks: number;
  readonly seed: number;
  readonly samplesMemory: boolean;
  /** The run fails if it takes longer. */
  readonly seconds: number;
}

/** The server's bytes after a collection: without one, memory swings by more than a leak would add. */
export interface MemorySample {
  readonly resident: number;
  /** Over all its threads. */
  readonly heap: number;
}

/** The worst that heavy clients did: in ms, and in bytes more than the server had when it was ready. */
export interface Harm {
  streamPause: number;
  healthWait: number;
  growth: number;
}

export interface SoakResult {
  readonly harm: Harm;
  readonly outcomes: Record<Outcome, number>;
  readonly restarts: number;
  readonly preemptions: number;
  /** One before each kill. */
  readonly memory: readonly MemorySample[];
  /** What went wrong. */
  readonly faults: readonly string[];
}

const PROBE = fileURLToPath(new URL('heap-probe.cjs', import.meta.url));
const LEAVING_SHARE = 0.1;
const GAUGES = ['vllm:num_requests_running', 'vllm:num_requests_waiting', 'vllm:kv_cache_usage_perc'];

class Soak {
  readonly outcomes: Record<Outcome, number> = { right: 0, refused: 0, blamed: 0, left: 0 };
  readonly memory: MemorySample[] = [];
  readonly faults: string[] = [];
  readonly harm: Harm = { streamPause: 0, healthWait: 0, growth: 0 };
  readonly workers = new Set<number>();
  private readonly random: Random;
  private readonly deadline: AbortSignal;
  private sent = 0;
  private kills = 0;
  private striking = false;
  private isHeavy = false;

  constructor(
    private readonly settings: SoakSettings,
    private readonly server: RunningServer,
  ) {
    this.random = new Random(settings.seed);
    this.deadline = AbortSignal.timeout(1000 * settings.seconds);
  }

  async run(): Promise<void> {
    const { server, settings } = this;
    const agent = new Agent({ keepAlive: true });
    // Clients that still wait then get errors.
    this.deadline.addEventListener('abort', () => agent.destroy());
    const regions = this.sharedRegions();
    try {
      const heavy = settings.heavyRounds > 0 && this.runHeavyClients();
      await Promise.all([heavy, ...Array.from({ length: settings.connections }, () => this.runClient(agent))]);
    } finally {
      agent.destroy();
    }
    await this.until('the gauges are zero', async () => {
      const values = await Promise.all(GAUGES.map((name) => metricOf(server, name)));
      return values.every((value) => value === 0);
    });
    if (this.sharedRegions() !== regions) this.faults.push('the server still holds shared memory of workers that died');
    for (const pid of workersOf(server.pid)) this.workers.add(pid);
  }

  private async runClient(agent: Agent): Promise<void> {
    const { random, server, settings } = this;
    while (this.sent < settings.requests || this.isHeavy) {
      this.deadline.throwIfAborted();
      this.sent++;
      const question = randomQuestion(random);
      const leaveAfterMs = random.uniform() < LEAVING_SHARE ? random.below(2000) : undefined;
      await ask(server.url, agent, question, leaveAfterMs).then(
        (outcome) => this.outcomes[outcome]++,
        (error: unknown) => this.faults.push(String(error)),
      );
      await this.strikeIfDue();
    }
  }

  /** Three at a time, while a bystander reads streams and a probe asks for health. */
  private async runHeavyClients(): Promise<void> {
    const { server, harm, settings } = this;
    const [clients, before] = [Object.values(heavyClients(server.url)), memoryOf(server.pid, 'VmRSS')];
    const queue = Array.from({ length: settings.heavyRounds }, () => clients).flat();
    const note = (error: unknown): number => this.faults.push(String(error));
    const send = async (): Promise<void> => {
      while (queue.length > 0) await queue.splice(this.random.below(queue.length), 1)[0]?.().catch(note);
    };
    const watch = async (measure: (round: number) => Promise<number>, figure: keyof Harm): Promise<void> => {
      for (let round = 0; this.isHeavy; round++) {
        harm[figure] = Math.max(await measure(round).catch(note), harm[figure]);
        await sleep(50);
      }
    };
    const probe = async (): Promise<number> => {
      const start = performance.now();
      const [response] = await once(get(`${server.url}/health`, { agent: false }), 'response');
      if (response.resume().statusCode !== 200) throw new Error(`/health answered ${response.statusCode}`);
      return performance.now() - start;
    };
    this.isHeavy = true;
    const watchers = [watch((round) => longestPause(server.url, round), 'streamPause'), watch(probe, 'healthWait')];
    await Promise.all([send(), send(), send()]);
    this.isHeavy = false;
    await Promise.all(watchers);
    harm.growth = memoryOf(server.pid, 'VmHWM') - before;
  }

  /** The kills are spread evenly over the requests. The client that makes one sits out until the restart. */
  private async strikeIfDue(): Promise<void> {
    const { server, settings } = this;
    if (this.striking) return;
    this.striking = true;
    while (this.kills < settings.kills && this.sent >= ((this.kills + 1) * settings.requests) / (settings.kills + 1)) {
      const workers = workersOf(server.pid);
      for (const pid of workers) this.workers.add(pid);
      if (settings.samplesMemory) this.memory.push(await this.sampleMemory());
      process.kill(workers[this.kills++ % workers.length] as number, 'SIGKILL');
      await this.until(
        'the workers have restarted',
        async () =>
          (await metricOf(server, 'octavo_worker_restarts_total')) >= this.kills &&
          (await metricOf(server, 'octavo_engine_ready')) === 1,
      );
    }
    this.striking = false;
  }

  private async sampleMemory(): Promise<MemorySample> {
    const { server } = this;
    const from = server.output().length;
    const heaps = (): RegExpExecArray[] => [
      ...server
        .output()
        .slice(from)
        .matchAll(/thread \d+ holds (\d+) bytes/g),
    ];
    process.kill(server.pid, 'SIGUSR2');
    let before = 0;
    await this.until('every thread has collected', async () => {
      const count = before;
      await sleep(500);
      before = heaps().length;
      return count > 0 && count === before;
    });
    return {
      resident: memoryOf(server.pid, 'VmRSS'),
      heap: heaps().reduce((sum, [, bytes]) => sum + Number(bytes), 0),
    };
  }

  private async until(what: string, holds: () => Promise<boolean>): Promise<void> {
    while (!(await holds())) {
      if (this.deadline.aborted) throw new Error(`time ran out before ${what}`);
      await sleep(250);
    }
  }

  private sharedRegions(): number {
    return descriptorsOf(this.server.pid).filter((target) => target.startsWith('/memfd:')).length;
  }
}

export async function soak(settings: SoakSettings): Promise<SoakResult> {
  const { ranks, kills } = settings;
  // The small cache makes sequences preempt each other. Short steps keep the model's own time out of the pauses.
  const sizes = settings.heavyRounds > 0 ? '--max-num-batched-tokens 256' : '--num-gpu-blocks-override 48';
  const flags = `--device cpu --threads 1 --tp ${ranks} --max-restarts ${kills} --max-model-len 512 ${sizes}`;
  const server = await startServer([...flags.split(' '), '--disable-uvicorn-access-log'], {
    NODE_OPTIONS: `--require ${JSON.stringify(PROBE)}`,
  });
  const run = new Soak(settings, server);
  let restarts = 0;
  let preemptions = 0;
  try {
    await run.run();
    restarts = await metricOf(server, 'octavo_worker_restarts_total');
    preemptions = await metricOf(server, 'vllm:num_preemptions_total');
  } catch (error) {
    run.faults.push(String(error));
  }
  const { code, stderr } = await server.stop();
  const { outcomes, harm, memory, faults, workers } = run;
  if (restarts !== kills) faults.push(`${kills} kills gave ${restarts} restarts`);
  if (code !== 0 || stderr !== '') faults.push(`the server exited with status ${code}: ${stderr}`);
  if ([...workers].some(isRunning)) faults.push('a worker outlived the server');
  return { outcomes, harm, restarts, preemptions, memory, faults };
}
