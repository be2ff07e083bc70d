// A real worker around a program that does nothing: each output's token is its row's position, modulo 100.
// Its model path is the JSON of a `Script` (scripted-engine.ts), which can make it misbehave.
import { appendFileSync } from 'node:fs';
import { loadAddon } from '../../dist/addon/load.js';
import { OutputResult, StepHeader, StepOutput, StepRow } from '../../dist/channel/layout.js';
import { UserError } from '../../dist/errors.js';
import { runWorker } from '../../dist/worker/run.js';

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

runWorker((settings, progress) => {
  const { fault, stepMs, journal, lockstep } = JSON.parse(settings.modelPath);
  const isAtFault = (moment) => fault?.rank === settings.team.rank && fault.at === moment;
  const team = loadAddon().joinTeam(settings.team);
  if (process.env.CUDA_MODULE_LOADING !== 'EAGER') throw new Error('kernels would load lazily');
  progress(1);
  if (isAtFault('load')) misbehave(fault.action);
  team.exchange(0);

  const queued = [];
  let collected = 0;
  return {
    summary: {
      device: 'scripted',
      cachePages: settings.cache.pages ?? 100,
      memory: { weights: 1, cache: 2, activations: 3 },
    },
    submit(step) {
      queued.push(step.slice());
    },
    collect(results) {
      if (journal) appendFileSync(journal, `${queued.length}`);
      const step = queued.shift();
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
      if (lockstep) team.exchange(0);
    },
  };
});
