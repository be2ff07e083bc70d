// `octavo eval` as a user runs it. test/real-model holds it against llama.cpp.
import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import type { EvalReport } from '../../src/eval/report.js';
import { SavedReader, SavedWriter } from '../../src/eval/saved-file.js';
import { divergence, logSoftmax, predictionOf } from '../../src/eval/scores.js';
import { send } from '../api/harness.js';
import { modelPath } from '../support/conformance/synth-model.js';
import { FULL, NO_CUDA } from '../support/kernels.js';
import { Random } from '../support/random.js';
import { runCli, spawnCli, startServer } from '../support/server.js';
import { temporaryFolder } from '../support/temporary.js';

const random = new Random(1);
const WORDS = 'the cat sat on a mat and saw its café\n'.split(' ');
const TEXT = Array.from({ length: 400 }, () => WORDS[random.below(WORDS.length)]).join(' ');

function fileOf(content: string | Buffer, name: string = 'text.txt'): string {
  const path = join(temporaryFolder(), name);
  writeFileSync(path, content);
  return path;
}

async function evaluate(...words: string[]): Promise<EvalReport> {
  const { code, stdout, stderr } = await runCli(['eval', ...words.flatMap((line) => line.split(' ')), '--json']);
  expect(code, stderr).toBe(0);
  return JSON.parse(stdout);
}

test.each([
  ['glm5-sparse', '--device cpu --tp 3'],
  ...(FULL ? [['glm5-next-small', '--device cpu --tp 2 -dcp 2 --max-num-batched-tokens 24']] : []),
  ...(FULL && !NO_CUDA ? [['glm5-small', '--device cuda --tp 2 -dcp 2 --autotune-seconds 0']] : []),
])("%s %s: the perplexity is that of the server's prompt logprobs", async (model, flags) => {
  const report = await evaluate(
    modelPath(model),
    `--text ${fileOf(TEXT)} --context 96 --chunks 2 --dtype float16`,
    flags,
  );
  const server = await startServer([modelPath(model), '--device', 'cpu', '--dtype', 'float16']);
  onTestFinished(async () => void (await server.stop()));
  const { tokens } = (await send(`${server.url}/tokenize`, { prompt: TEXT })).json;
  const bos = (await send(`${server.url}/tokenize`, { prompt: '' })).json.tokens;
  const prompt = [0, 96].map((start) => [...bos, ...tokens.slice(start + bos.length, start + 96)]);
  const { json } = await send(`${server.url}/v1/completions`, { prompt, max_tokens: 0, echo: true, logprobs: 0 });
  const logprobs: number[] = json.choices.flatMap((choice) => choice.logprobs.token_logprobs.slice(49));
  expect(report).toMatchObject({ chunks: 2, context: 96, scoredTokens: logprobs.length });
  expect(Math.log(report.perplexity.value)).toBeCloseTo(-logprobs.reduce((a, b) => a + b) / logprobs.length, 2);
});

test('a saved run shows what a flag costs, and nothing against itself or the same text as Windows saves it', async () => {
  const [model, saved] = [`${modelPath('glm5-sparse')} --device cpu`, join(temporaryFolder(), 'base.eval')];
  const base = await evaluate(model, `--text ${fileOf(TEXT)} --chunks 2 --save ${saved}`);
  expect(base).toMatchObject({ context: 512, scoredTokens: 510 });
  const windows = fileOf(Buffer.from(`\ufeff${TEXT.replaceAll('\n', '\r\n')}`, 'utf16le'));
  expect((await evaluate(model, `--against ${saved} --text ${windows}`)).against).toMatchObject({
    perplexity: base.perplexity,
    klDivergence: { max: expect.closeTo(0, 5) },
    sameTopToken: { value: 1, error: 0 },
  });
  const costOf = async (flags: string): Promise<number | undefined> =>
    (await evaluate(model, `--against ${saved} --chunks 1`, flags)).against?.klDivergence.value;
  expect(await costOf('--kv-cache-dtype fp8')).toBeGreaterThan(1e-5);
  expect(await costOf('--hf-overrides.index_topk_pattern FSS')).toBeGreaterThan(1e-3);
  expect(await costOf('--hf-overrides.index_topk_pattern FFF')).toBeCloseTo(0, 6);

  const bytes = readFileSync(saved);
  const changed = (at: number): string => fileOf(Buffer.from(bytes.map((byte, each) => byte ^ (each === at ? 3 : 0))));
  for (const [words, message] of [
    [`${model} --against ${fileOf(bytes.subarray(0, -9))}`, 'is cut short'],
    [`${model} --against ${changed(9000)}`, 'is damaged'],
    [`${model} --against ${changed(8)}`, 'format version 2'],
    [`${model} --against ${saved} --context 64`, 'saved with a --context of 512'],
    [`${model} --against ${saved} --text ${fileOf(`a${TEXT}`)}`, 'saved from another text'],
    [`--device cpu --against ${saved}`, 'has another vocabulary'],
    [`${model} --against ${windows}`, 'was not saved by octavo eval'],
    [`${model} --text ${windows} --save ${windows}`, 'is not replaced'],
    [`${model} --text ${fileOf('few')}`, 'give more text'],
    [model, 'give the text to score'],
  ] as const) {
    const { code, stderr } = await runCli(['eval', ...words.split(' ')]);
    expect([code, stderr]).toEqual([1, expect.stringContaining(message)]);
  }
});

test('a run that is stopped leaves no file', async () => {
  const folder = temporaryFolder();
  const flags = ['--device', 'cpu', '--text', fileOf(TEXT.repeat(200)), '--save', join(folder, 'base.eval')];
  const run = spawnCli(['eval', modelPath('glm5-small'), ...flags]);
  await expect.poll(() => readdirSync(folder), { timeout: 60_000 }).toHaveLength(1);
  expect([(await run.stop()).code, readdirSync(folder)]).toEqual([1, []]);
});

test('the divergence from what is kept is that from the whole distribution', () => {
  const logits = Float32Array.from({ length: 20_000 }, () => random.below(4000) / 100);
  const [base, ours] = [logits.slice(), logits.map((logit) => logit + random.below(100) / 100)];
  const kept = predictionOf(base, logSoftmax(base), 0);
  logSoftmax(ours);
  expect(kept.tokens.length).toBeLessThan(logits.length / 2);
  const whole = base.reduce((sum, logprob, token) => sum + Math.exp(logprob) * (logprob - (ours[token] as number)), 0);
  expect(divergence(kept, ours)).toBeCloseTo(whole, 4);
});

test("version 1's bytes", () => {
  const head = { model: 'm', vocabulary: 'v', vocabularySize: 3, context: 4 };
  const prediction = { logprob: -2, tokens: Int32Array.of(2, 0), logprobs: Float32Array.of(-0.5, -1) };
  // From Python's struct and zlib.
  const bytes = Buffer.from(
    'T0NUQVZPRVYBAAAAPQAAAJbEJF57Im1vZGVsIjoibSIsInZvY2FidWxhcnkiOiJ2Iiwidm9jYWJ1bGFyeVNpemUiOjMsImNvbnRleHQiOjR9EAAAACJnh40AAAAAAQAAAAIAAAABAAAAFAAAAGG5dZ0AAADAAgAAAAAAAAAAAAC/AACAvw==',
    'base64',
  );
  const path = join(temporaryFolder(), 'saved');
  const writer = new SavedWriter(path, head, Int32Array.of(0, 1, 2, 1));
  writer.add(prediction);
  writer.finish();
  writer.close();
  expect(readFileSync(path)).toEqual(bytes);
  const reader = new SavedReader(fileOf(bytes));
  expect([reader.head, [...reader.tokens], reader.next()]).toEqual([head, [0, 1, 2, 1], prediction]);
  reader.close();
});
