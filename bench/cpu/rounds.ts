// One case's rounds. In each, every engine is started, warmed up, timed and stopped in turn, so that only one is ever in
// memory.
import { cpus } from 'node:os';
import { setTimeout } from 'node:timers/promises';
import { percentile } from '../../src/bench/percentile.js';
import type { PeakMemory } from './octavo.js';
import {
  type Contender,
  firstTokens,
  type Measurement,
  measure,
  type Phase,
  phasesOf,
  STREAMS,
  type Workload,
} from './workload.js';

/** An engine that keeps less of its threads' cores busy is set up wrongly, and a ratio to it means nothing. */
const MIN_BUSY_SHARE = 0.8;

interface Result extends Measurement {
  readonly firstTokens: readonly number[];
  readonly memory?: PeakMemory;
}

export class Entry {
  readonly results: Result[] = [];

  constructor(
    readonly name: string,
    readonly isPeer: boolean,
    readonly run: (use: (contender: Contender) => Promise<Result>) => Promise<Result>,
  ) {}

  median(phase: Phase, figure: keyof Measurement = 'rates'): number {
    const figures = this.results.map((result) => result[figure][phase]);
    return percentile(figures, 0.5);
  }
}

/** How many processors other programs keep busy. */
async function busyProcessors(): Promise<number> {
  const idle = (): number => cpus().reduce((sum, { times }) => sum + times.idle, 0);
  const [before, start] = [idle(), performance.now()];
  await setTimeout(500);
  return cpus().length - (idle() - before) / (performance.now() - start);
}

/** Gives the reasons, if any, why the round's rates are void. */
export async function runRound(
  entries: readonly Entry[],
  round: number,
  workload: Workload,
  threads: number,
): Promise<string[]> {
  const faults: string[] = [];
  for (const entry of entries) {
    // llama.cpp's threads spin at every barrier, so sharing a core slows it far more than it slows Octavo.
    if ((await busyProcessors()) > cpus().length - threads + 0.3)
      faults.push('other programs were using these processors');
    const result = await entry.run(async (contender) => ({
      firstTokens: await firstTokens(contender, workload.vocabulary),
      ...(await measure(contender, round, workload)),
    }));
    entry.results.push(result);
    const rates = phasesOf(workload).map((phase) => result.rates[phase].toFixed(1));
    console.error(`round ${round + 1}, ${entry.name}: ${rates.join(' | ')}`);
    // Rounding may flip a close choice, but an engine that computes something else agrees on none.
    const agreed = result.firstTokens.filter((token, i) => token === entries[0]?.results[0]?.firstTokens[i]).length;
    if (agreed < STREAMS / 2) throw new Error(`only ${agreed} of ${STREAMS} greedy tokens agree with the first run's`);
  }
  return faults;
}

export function idleEngines(entries: readonly Entry[], workload: Workload, threads: number): string[] {
  return entries.flatMap((entry) =>
    phasesOf(workload)
      .filter((phase) => entry.median(phase, 'busyCores') < MIN_BUSY_SHARE * threads)
      .map(
        (phase) =>
          `${entry.name} kept ${entry.median(phase, 'busyCores').toFixed(2)} of ${threads} cores busy in ${phase}`,
      ),
  );
}
