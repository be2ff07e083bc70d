// What the workers have measured, kept for later starts on the same machine.
import { createHash, randomUUID } from 'node:crypto';
import { mkdirSync, readFileSync, renameSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { ADDON_PATH } from '../../addon/load.js';
import { readIfPresent } from '../../cgroup.js';
import { messageOf } from '../../errors.js';
import { userCacheFolder } from '../../paths.js';
import { MIB } from '../../units.js';
import { VERSION } from '../../version.js';
import type { Tuned } from '../../worker/rank-types.js';
import type { Notify } from '../types.js';
import type { EnginePlan } from './plan.js';

const digestOf = (data: string | Buffer): string => createHash('sha256').update(data).digest('hex');

/** Named after all that the times depend on. */
function pathOf({
  gpus,
  devices,
  files,
  limits,
  autotune,
  draftBlock,
  lookup,
  expertOffload,
  config,
}: EnginePlan): string {
  const machine = [gpus, devices, readIfPresent('/proc/driver/nvidia/version')];
  const work = [
    files?.identity,
    limits.rows,
    limits.sequences,
    limits.pageSize,
    config.cache.format,
    draftBlock,
    lookup,
    expertOffload,
    config.model.hfOverrides,
  ];
  const key = [machine, work, autotune?.open, VERSION, digestOf(readFileSync(ADDON_PATH))];
  return join(userCacheFolder(process.env), 'octavo', 'tuning', `${digestOf(JSON.stringify(key))}.json`);
}

function describe({ tuning }: Tuned): string {
  const { decodeRoute, prefillRoute, dependentLaunch, prefetchBytes = 0, prefetchStride, overlapRows } = tuning;
  return [
    decodeRoute && `${decodeRoute} in decode`,
    prefillRoute && `${prefillRoute} in prefill`,
    `dependent launch ${dependentLaunch ? 'on' : 'off'}`,
    `a prefetch of ${prefetchBytes / MIB} MiB at a stride of ${prefetchStride}`,
    overlapRows && `overlap from ${overlapRows} rows`,
  ]
    .filter(Boolean)
    .join(', ');
}

/** The plan of workers that need not tune. */
export function withTuned(plan: EnginePlan, tuned: Tuned | undefined): EnginePlan {
  const { speculation } = plan.scheduling;
  return {
    ...plan,
    autotune: undefined,
    devices: plan.devices.map((device) => ({ ...device, ...tuned?.tuning })),
    scheduling: { ...plan.scheduling, speculation: speculation && { ...speculation, stepTimes: tuned?.stepTimes } },
  };
}

function readTuned(path: string): Tuned | undefined {
  try {
    const { tuned, checksum } = JSON.parse(readFileSync(path, 'utf8')) as { tuned: Tuned; checksum: string };
    return digestOf(JSON.stringify(tuned)) === checksum ? tuned : undefined;
  } catch {
    // A file that is missing or damaged costs only tuning again.
    return undefined;
  }
}

export function withSavedTuning(plan: EnginePlan, notify: Notify): EnginePlan {
  const path = plan.autotune && pathOf(plan);
  const tuned = path && readTuned(path);
  if (!tuned) return plan;
  notify('info', `tuned as in ${path}: ${describe(tuned)}`);
  return withTuned(plan, tuned);
}

/** Logs and keeps what the plan's workers have found. */
export function saveTuning(plan: EnginePlan, tuned: Tuned | undefined, notify: Notify): void {
  if (!plan.autotune) return;
  if (!tuned) {
    notify('info', `not tuned: these GPUs would take more than --autotune-seconds (${plan.autotune.seconds})`);
    return;
  }
  notify('info', `tuned in ${tuned.seconds.toFixed(1)} s: ${describe(tuned)}`);
  try {
    const path = pathOf(plan);
    const partial = `${path}.${randomUUID()}`;
    mkdirSync(dirname(path), { recursive: true });
    writeFileSync(partial, JSON.stringify({ tuned, checksum: digestOf(JSON.stringify(tuned)) }));
    renameSync(partial, path);
  } catch (error) {
    notify('warn', `the tuning cannot be saved, so the next start will repeat it: ${messageOf(error)}`);
  }
}
