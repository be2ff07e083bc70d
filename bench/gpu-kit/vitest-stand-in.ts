// What `vitest` is in the kit: its own runner and matchers, without Vite. The test files are compiled beforehand.
import { pathToFileURL } from 'node:url';
import {
  ASYMMETRIC_MATCHERS_OBJECT,
  GLOBAL_EXPECT,
  JestAsymmetricMatchers,
  JestChaiExpect,
  JestExtend,
} from '@vitest/expect';
import { startTests, type Task, type VitestRunnerConfig } from '@vitest/runner';
import * as chai from 'chai';
import { emit, REHEARSING, SKIPPED } from './report.js';

export { afterAll, afterEach, beforeAll, beforeEach, describe, it, onTestFinished, test } from '@vitest/runner';

for (const plugin of [JestExtend, JestChaiExpect, JestAsymmetricMatchers]) chai.use(plugin);

/** Takes any chain of matchers, and is no promise. */
const unjudged: unknown = new Proxy(() => {}, {
  get: (_, name) => (name === 'then' ? undefined : unjudged),
  apply: () => unjudged,
});

export const expect = Object.assign(
  (value: unknown, message?: string): unknown => (REHEARSING ? unjudged : chai.expect(value, message)),
  chai.expect,
  Reflect.get(globalThis, ASYMMETRIC_MATCHERS_OBJECT),
);
Reflect.set(globalThis, GLOBAL_EXPECT, expect);

/** With no limits of its own: the kit stops a job whose time is up. */
const CONFIG = {
  root: '/',
  setupFiles: [],
  sequence: { seed: 0, hooks: 'stack', setupFiles: 'list' },
  maxConcurrency: 1,
  testTimeout: 0,
  hookTimeout: 0,
  retry: 0,
  tags: [],
} as unknown as VitestRunnerConfig;

const withDescendants = (task: Task): Task[] => [task, ...('tasks' in task ? task.tasks.flatMap(withDescendants) : [])];

/** Emits each test's state as it changes, so that one which hangs is left as `running`. */
export async function runTestFile(path: string): Promise<boolean> {
  const keys = new Map<Task, string>();
  const tell = (task: Task, state: string): void => {
    if (!keys.has(task)) keys.set(task, `${keys.size + 1}. ${task.fullTestName ?? task.name}`);
    emit(keys.get(task) as string, state);
  };
  const tellEnd = (task: Task): void => {
    const errors = (task.result?.errors ?? []).map(({ stack, message }) => (stack ?? message).slice(0, 1500));
    for (const error of errors) console.error(`${task.name}: ${error}`);
    tell(task, errors.join('\n') || (task.result?.state ?? 'skip'));
  };
  const files = await startTests([path], {
    config: CONFIG,
    importFile: (file) => import(pathToFileURL(file).href),
    onBeforeTryTask: (task) => tell(task, 'running'),
    onAfterRunTask: tellEnd,
  });
  const tasks = files.flatMap(withDescendants);
  for (const task of tasks) if (task.type === 'suite' && task.result?.errors) tellEnd(task);
  if (keys.size === 0) emit(SKIPPED, 'none of its tests applies here');
  return !tasks.some(({ result }) => result?.state === 'fail');
}
