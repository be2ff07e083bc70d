import { expect, test } from 'vitest';
import { packagePath } from '../src/package-root.js';
import { send } from './api/harness.js';
import { workersOf } from './support/server.js';

const { createServer, UserError }: typeof import('../src/index.js') = await import(packagePath('dist/index.js'));
const QUIET = { device: 'cpu', port: 0, flags: ['--log-level', 'error'] } as const;

test('an embedded server answers, and leaves no worker when it is closed', async () => {
  const server = await createServer({ ...QUIET, tensorParallelSize: 2 });
  const { json } = await send(`${server.url}/v1/completions`, {
    prompt: 'The capital of France is',
    max_tokens: 2,
    temperature: 0,
  });
  expect([json.choices[0].text, workersOf(process.pid).length]).toEqual([' Paris.', 2]);
  await server.close();
  await server.closed;
  expect(workersOf(process.pid)).toEqual([]);
});

test('a start that fails or is given up rejects', async () => {
  await expect(createServer({ ...QUIET, model: 'absent.gguf' })).rejects.toThrow(UserError);
  await expect(createServer({ ...QUIET, tensorParallelSize: 17 })).rejects.toThrow(/1 to 16/);
  const stop = new AbortController();
  const starting = createServer({ ...QUIET, signal: stop.signal });
  stop.abort(new Error('never mind'));
  await expect(starting).rejects.toThrow('never mind');
  expect(workersOf(process.pid)).toEqual([]);
});
