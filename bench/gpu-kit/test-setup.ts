// Runs in vitest's worker before a test file. Results are sent from here, so that a test which hangs is left as `running`.
import { beforeEach, chai } from 'vitest';
import { loadAddon } from '../../src/addon/load.js';
import { emit, REHEARSING } from './report.js';

loadAddon().dieWithParent();

// No kernel runs in a rehearsal, so no matcher judges.
const matchers = Object.getOwnPropertyNames(chai.Assertion.prototype).filter((name) => /^to[A-Z]/.test(name));
for (const name of REHEARSING ? matchers : []) Reflect.set(chai.Assertion.prototype, name, () => undefined);

let started = 0;

beforeEach(({ task, onTestFinished }) => {
  const key = `${++started}. ${task.fullTestName}`;
  emit(key, 'running');
  onTestFinished(() => {
    const errors = (task.result?.errors ?? []).map(({ stack, message }) => (stack ?? message).slice(0, 1500));
    emit(key, errors.join('\n') || task.result?.state);
  });
});
