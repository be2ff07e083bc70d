// Runs in vitest's worker before a test file. Results are sent from here, so that a test which hangs is left as `running`.
import { beforeEach, chai } from 'vitest';
import { loadAddon } from '../../src/addon/load.js';
import { emit, REHEARSING } from './report.js';

loadAddon().dieWithParent();
if (REHEARSING) chai.Assertion.prototype.assert = (): void => undefined;

let started = 0;

beforeEach(({ task, onTestFinished }) => {
  const key = `${++started}. ${task.fullTestName}`;
  emit(key, 'running');
  onTestFinished(() => {
    const errors = (task.result?.errors ?? []).map(({ stack, message }) => (stack ?? message).slice(0, 1500));
    emit(key, errors.join('\n') || task.result?.state);
  });
});
