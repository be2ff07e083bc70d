// The whole engine, with real processes, around a program that does nothing.

import { readdirSync, readFileSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { type EngineArgs, engineConfig } from '../../../src/engine/config/config.js';
import { type Host, hostOfGpus } from '../../../src/engine/planning/host.js';
import type { ModelFootprint } from '../../../src/engine/planning/memory-plan.js';
import { type EnginePlan, planEngine } from '../../../src/engine/planning/plan.js';
import { launchEngine } from '../../../src/engine/running-engine.js';
import type { Engine, EngineObserver, EngineReport } from '../../../src/engine/types.js';
import { GIB } from '../../../src/units.js';

export interface Script {
  /** What one rank does wrong, while it loads or in the step of that number. */
  readonly fault?: {
    readonly rank: number;
    readonly at: 'load' | number;
    readonly action: 'user error' | 'error' | 'exit' | 'hang' | 'disagree' | NodeJS.Signals;
    /** Which of its starts do so, from 1. All, if absent. */
    readonly starts?: readonly number[];
  };
  /** A folder in which the ranks count their starts. */
  readonly counter?: string;
  /** For each start, the pages that a GPU has room for. */
  readonly room?: readonly number[];
  /** A row with this token crashes the worker. */
  readonly fatalToken?: number;
  readonly stepMs?: number;
  /** Rank 0 takes this long to load, while the others wait for it. */
  readonly loadMs?: number;
  /** Whether the ranks wait for each other in every step, as in a collective. */
  readonly lockstep?: boolean;
  /** A file that gains a digit at each `collect`: how many steps the device held. */
  readonly journal?: string;
}

export const SMALL_MODEL: ModelFootprint = {
  vocabularySize: 1000,
  contextLength: 200_000,
  cacheBytesPerToken: 1000,
  weightBytes: (ranks) => Array.from({ length: ranks }, () => 1000),
  activationBytes: () => 1000,
  graphBytes: () => 1000,
};

export const GPU = {
  name: 'RTX PRO 6000',
  memory: 96 * GIB,
  architecture: 120,
  multiprocessors: 188,
  pciAddress: '0000:01:00.0',
};

export const LARGE_HOST: Host = { ...hostOfGpus(Array(8).fill(GPU)), cores: 16, availableMemory: 64 * GIB };

export class Recorder implements EngineObserver {
  readonly notices: string[] = [];
  readonly progress: [number, number][] = [];
  readonly reports: EngineReport[] = [];
  readonly deaths: Error[] = [];

  restarts = 0;

  notice(level: string, message: string): void {
    this.notices.push(`${level}: ${message}`);
  }

  loading(loadedBytes: number, totalBytes: number): void {
    this.progress.push([loadedBytes, totalBytes]);
  }

  report(report: EngineReport): void {
    this.reports.push(report);
  }

  restarting(): void {
    this.restarts++;
  }

  died(error: Error): void {
    this.deaths.push(error);
  }

  total(field: 'promptTokens' | 'generatedTokens' | 'preemptions' | 'prefixHits'): number {
    return this.reports.reduce((sum, report) => sum + report[field], 0);
  }
}

export function planScripted(script: Script, options: Partial<EngineArgs>): EnginePlan {
  const plan = planEngine(
    engineConfig({
      modelPath: JSON.stringify(script),
      tensorParallelSize: 2,
      device: 'cpu',
      numGpuBlocksOverride: 16_384,
      maxRestarts: 0,
      ...options,
    }),
    SMALL_MODEL,
    LARGE_HOST,
    () => {},
  );
  return { ...plan, workerScript: fileURLToPath(new URL('scripted-worker.mjs', import.meta.url)) };
}

export function startScripted(
  script: Script,
  options: Partial<EngineArgs>,
  observer: EngineObserver,
  signal?: AbortSignal,
): Promise<Engine> {
  return launchEngine(planScripted(script, options), observer, signal);
}

/** The fields of /proc/PID/stat from the state on, or nothing if the process has gone. */
export function processStat(pid: number | string): string[] | undefined {
  try {
    return readFileSync(`/proc/${pid}/stat`, 'latin1').split(') ').at(-1)?.split(' ');
  } catch {
    return undefined;
  }
}

/** Workers lead sessions of their own, which tells them from a process's other children. */
export function workersOf(parent = process.pid): number[] {
  return readdirSync('/proc')
    .filter((pid) => {
      const [, parentPid, , session] = (/^\d+$/.test(pid) && processStat(pid)) || [];
      return Number(parentPid) === parent && session === pid;
    })
    .map(Number);
}
