// What ranks do in the tests of broken links and silent peers.
import type { Device } from '../../../src/addon/types.js';
import { messageOf } from '../../../src/errors.js';
import { addon, using } from '../../support/kernels.js';
import { Random } from '../../support/random.js';
import type { RankContext } from '../../support/ranks.js';
import { runAllReduce } from './all-reduce-cases.js';
import { type DeviceChoice, openRank } from './devices.js';
import { request, runSample, unevenShares } from './sample-cases.js';
import { runStress, type StressOutcome } from './stress.js';

interface Started {
  readonly description: string;
  readonly outcome: StressOutcome;
}

export type Start = Started | { readonly refusal: string };

export const STEPS = 5;

export function describeAndStress(device: Device, context: RankContext, steps: number): Started {
  return { description: device.describe(), outcome: runStress(device, context, steps) };
}

/** Opens each choice of device, and runs some steps on those that open. */
export function start(context: RankContext, choices: readonly DeviceChoice[]): Start[] {
  return choices.map((choice) => {
    let opened: Device;
    try {
      opened = openRank(context, choice);
    } catch (error) {
      return { refusal: messageOf(error) };
    }
    return using(opened, (device) => describeAndStress(device, context, STEPS));
  });
}

export interface Absence {
  readonly choice: DeviceChoice;
  readonly operation: 'all_reduce_rms_norm' | 'sample';
  /** Whether the absent rank aborts the process group, or just stays away. */
  readonly aborts: boolean;
}

export const ABSENT_RANK = 1;

/** Every rank but one enters a collective. Gives what each then threw. */
export function runWithAbsentRank(context: RankContext, { choice, operation, aborts }: Absence): string {
  return using(openRank(context, choice), (device) => {
    const { rank, size, fd } = context;
    if (rank === ABSENT_RANK) {
      Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 300);
      if (aborts) addon.abortProcessGroup(fd);
      return '';
    }
    try {
      const requests = [request(new Random(1).floats(90))];
      if (operation === 'sample')
        runSample(device, rank, { requests, firstToken: unevenShares(90, size), mode: 'raw_logprobs' });
      else runAllReduce(device, rank, { rows: 1, width: 2048, accumulate: true });
      return 'no error';
    } catch (error) {
      return messageOf(error);
    }
  });
}
