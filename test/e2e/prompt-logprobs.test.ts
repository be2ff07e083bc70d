import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { send } from '../api/harness.js';
import { readSpec } from '../support/conformance/model-spec.js';
import { writeModel } from '../support/conformance/synth-model.js';
import { memoryOf, startServer, workersOf } from '../support/server.js';
import { temporaryFolder } from '../support/temporary.js';

const VOCABULARY = 150_000;
const PROMPT_TOKENS = 8000;

// All the logits at once would be 4.8 GB.
test.runIf(process.env.OCTAVO_TEST_FULL)(
  '8,000 prompt logprobs of a 150,000-token vocabulary take under 500 MB',
  async ({ annotate }) => {
    const base = readSpec('glm5-small');
    const sizes = {
      vocab_size: VOCABULARY,
      embedding_length: 256,
      block_count: 2,
      'attention.head_count': 1,
      'attention.indexer.top_k': 64,
    };
    const path = join(temporaryFolder(), 'wide.gguf');
    writeModel({ ...base, metadata: { ...base.metadata, ...sizes } }, path);
    const server = await startServer([
      path,
      '--device',
      'cpu',
      '--max-model-len',
      '8192',
      '--kv-cache-memory-bytes',
      '64M',
    ]);
    onTestFinished(async () => void (await server.stop()));
    const total = (field: 'VmRSS' | 'VmHWM'): number =>
      [server.pid, ...workersOf(server.pid)].reduce((sum, pid) => sum + memoryOf(pid, field), 0);

    const before = total('VmRSS');
    const prompt = Array.from({ length: PROMPT_TOKENS }, (_, at) => (at * 7919) % VOCABULARY);
    const { json } = await send(`${server.url}/v1/completions`, { prompt, prompt_logprobs: 20, max_tokens: 1 });
    const extra = total('VmHWM') - before;
    const entries: object[] = json.choices[0].prompt_logprobs.slice(1);
    expect(entries.filter((entry, at) => Object.keys(entry).length >= 20 && `${prompt[at + 1]}` in entry)).toHaveLength(
      PROMPT_TOKENS - 1,
    );
    await annotate(`peak resident memory rose by ${Math.round(extra / 1e6)} MB`);
    expect(extra).toBeLessThan(500e6);
  },
);
