// A real worker around a program that does nothing: each output's token is its row's position, modulo 100.
// Its model path is the JSON of a `Script` (scripted-engine.ts), which can make it misbehave.
import { appendFileSync, statSync } from 'node:fs';
import { loadAddon } from '../../../dist/addon/load.js';
import { OutputResult, StepHeader, StepOutput, StepRow } from '../../../dist/channel/layout.js';
import { UserError } from '../../../dist/errors.js';
import { runWorker } from '../../../dist/worker/run.js';

function sleep(milliseconds) {
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, milliseconds);
}

function misbehave(action) {
  if (action === 'user error') throw new UserError('the cache does not fit');
  if (action === 'error') throw new Error('the device was lost');
  if (action === 'exit') process.exit(7);
  if (action.startsWith('SIG')) process.kill(process.pid, action);
  if (action !== 'disagree') sleep(Number.POSITIVE_INFINITY);
}

function countStart(path) {
  appendFileSync(path, '.');
  return statSync(path).size;
}

function holdsToken(step, token) {
  for (let row = 0; row < step[StepHeader.rowCount]; row++)
    if (step[step[StepHeader.rowsAt] + row * StepRow.size + StepRow.token] === token) return true;
  return false;
}

runWorker((settings, progress) => {
  const { fault, stepMs, loadMs, journal, lockstep, counter, room, fatalToken } = JSON.parse(settings.modelPath);
  const start = counter ? countStart(`${counter}/${settings.tpGroup.rank}`) : 1;
  const isAtFault = (moment) =>
    fault?.rank === settings.tpGroup.rank && fault.at === moment && (fault.starts?.includes(start) ?? true);
  const tpGroup = loadAddon().joinProcessGroup(settings.tpGroup);
  if (process.env.CUDA_MODULE_LOADING !== 'EAGER') throw new Error('kernels would load lazily');
  progress(1);
  if (isAtFault('load')) misbehave(fault.action);
  if (loadMs && settings.tpGroup.rank === 0) sleep(loadMs);
  tpGroup.exchange(0);

  const cachePages = settings.cache.pages ?? Math.min(settings.cache.maxPages, room?.[start - 1] ?? 100);
  if (cachePages < settings.minPages) misbehave('user error');

  const queued = [];
  let collected = 0;
  return {
    summary: {
      device: 'scripted',
      cachePages,
      memory: { weights: 1, cache: 2, activations: 3, graphs: 4 },
    },
    submit(step) {
      queued.push(step.slice());
    },
    resume(step) {
      queued[queued.length - 1] = step.slice();
    },
    isIdle: () => true,
    collect(results) {
      if (journal) appendFileSync(journal, `${queued.length}`);
      const step = queued.shift();
      if (fatalToken !== undefined && holdsToken(step, fatalToken)) misbehave('exit');
      if (stepMs) sleep(stepMs);
      results.fill(0, 0, step[StepHeader.resultWords]);
      for (let output = 0; output < step[StepHeader.outputCount]; output++) {
        const row = step[step[StepHeader.outputsAt] + output * StepOutput.size + StepOutput.row];
        const position = step[step[StepHeader.rowsAt] + row * StepRow.size + StepRow.position];
        results[output * OutputResult.size + OutputResult.token] = position % 100;
      }
      if (isAtFault(++collected)) {
        misbehave(fault.action);
        results[OutputResult.logprob] ^= 1;
      }
      if (lockstep) tpGroup.exchange(0);
    },
  };
});
