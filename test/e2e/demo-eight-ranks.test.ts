// The main job in small: a split GLM-5 file at --tp 8 --dtype float16, through the official client.
import OpenAI from 'openai';
import { expect, onTestFinished, test } from 'vitest';
import { packagePath } from '../../src/package-root.js';
import { NO_CUDA } from '../support/kernels.js';
import { startServer, workersOf } from '../support/server.js';
import { DEMO_ANSWERS } from '../support/text/demo.js';

const FIRST_PART = packagePath('demo/glm5-demo-Q4_K_M-00001-of-00003.gguf');

test.for(['cpu', 'cuda'])('the demo model gives its known completions on eight %s ranks', async (device, { skip }) => {
  skip(device === 'cuda' && NO_CUDA);
  const server = await startServer([FIRST_PART, '--tp', '8', '--dtype', 'float16', '--device', device]);
  onTestFinished(async () => void (await server.stop()));
  expect(workersOf(server.pid)).toHaveLength(8);
  const client = new OpenAI({ baseURL: `${server.url}/v1`, apiKey: 'unused', maxRetries: 0, timeout: 900_000 });
  const answers = await Promise.all(
    DEMO_ANSWERS.completions.map(async ({ prompt, max_tokens }) => {
      const { choices, usage } = await client.completions.create({
        model: FIRST_PART,
        prompt,
        max_tokens,
        temperature: 0,
      });
      return [choices[0]?.text, choices[0]?.finish_reason, usage?.prompt_tokens, usage?.completion_tokens];
    }),
  );
  expect(answers).toEqual(
    DEMO_ANSWERS.completions.map(({ text, finish_reason, promptIds, outputIds }) => [
      text,
      finish_reason,
      promptIds.length,
      outputIds.length,
    ]),
  );
});
