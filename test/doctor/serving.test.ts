// The checks that go on while the server runs.
import { expect, onTestFinished, test } from 'vitest';
import { NO_CUDA } from '../support/kernels.js';
import { type RunningServer, startServer } from '../support/server.js';
import { damage, HALF_NAN, planted, SMALL_STEPS, smallModel } from './small-models.js';

async function serving(args: readonly string[], env?: NodeJS.ProcessEnv): Promise<RunningServer> {
  const server = await startServer([...args, ...SMALL_STEPS], env);
  onTestFinished(async () => void (await server.stop()));
  return server;
}

function complete({ url }: RunningServer, prompt: readonly number[]): Promise<Response> {
  const body = JSON.stringify({ prompt, max_tokens: 1, temperature: 0 });
  return fetch(`${url}/v1/completions`, { method: 'POST', headers: { 'content-type': 'application/json' }, body });
}

test.each(NO_CUDA ? ['cpu'] : ['cpu', 'cuda'])(
  'ranks whose hidden states differ give an error and no text on %s',
  async (device) => {
    const server = await serving(
      [smallModel(), '--device', device, '--tp', '2'],
      planted('a hidden state that drifts'),
    );
    expect((await complete(server, [1, 2])).status).toBeGreaterThanOrEqual(500);
    await server.waitFor(/ranks 0 and 1 disagree/);
  },
);

test('logits that are not finite fail their own request, and are counted', async () => {
  const path = smallModel();
  damage(path, 'token_embd.weight', 5 * 144, HALF_NAN);
  const server = await serving([path, '--device', 'cpu']);
  const [poisoned, sound] = await Promise.all([complete(server, [1, 5]), complete(server, [1, 6])]);
  expect([poisoned.status, sound.status]).toEqual([500, 200]);
  expect(await (await fetch(`${server.url}/metrics`)).text()).toMatch(/^octavo_non_finite_logits_total\{.*\} 1$/m);
});
