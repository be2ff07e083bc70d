// Each check takes a running server, and gives its figures or throws.
import { checkLogprobs, describeResult, type Reference } from '../support/conformance/check-logprobs.js';
import { pathOf, type QuantType, readText, runProgram } from '../support/real-model.js';

const PERPLEXITY = { chunks: 4, length: 512, tolerance: 0.01 };

async function post<T>(url: string, body: object): Promise<T> {
  const headers = { 'content-type': 'application/json' };
  const response = await fetch(url, { method: 'POST', headers, body: JSON.stringify(body) });
  if (!response.ok) throw new Error(`HTTP ${response.status}: ${await response.text()}`);
  return (await response.json()) as T;
}

async function tokenize(url: string, prompt: string): Promise<number[]> {
  return (await post<{ tokens: number[] }>(`${url}/tokenize`, { prompt })).tokens;
}

function verdict(ok: boolean, figures: string): string {
  if (!ok) throw new Error(figures);
  return figures;
}

/** Against transformers on the same dequantized weights. `tokens` shortens the prompts. */
export async function checkExact(url: string, type: QuantType, tokens?: number): Promise<string> {
  const results = await checkLogprobs(url, JSON.parse(readText(`${type}.json`)) as Reference, { tokens });
  return verdict(
    results.every(({ ok }) => ok),
    results.map(describeResult).join('; '),
  );
}

export async function checkTokens(url: string): Promise<string> {
  const text = readText('mixed.txt');
  const [expected, actual] = [JSON.parse(readText('mixed.json')) as number[], await tokenize(url, text)];
  const bytes = Buffer.byteLength(text);
  const differing = expected.findIndex((token, index) => token !== actual[index]);
  if (differing >= 0) throw new Error(`token ${differing} is ${actual[differing]}, not ${expected[differing]}`);
  return verdict(
    actual.length === expected.length && bytes >= 1e6,
    `${actual.length} tokens of ${bytes} bytes; the reference has ${expected.length}`,
  );
}

/** As llama-perplexity does it: each chunk is read alone, and the predictions made in its second half are scored. */
export async function checkPerplexity(url: string, type: QuantType): Promise<string> {
  const { chunks, length, tolerance } = PERPLEXITY;
  const tokens = await tokenize(url, readText('prose.txt'));
  const scored: number[] = [];
  for (let chunk = 0; chunk < chunks; chunk++) {
    const prompt = tokens.slice(chunk * length, (chunk + 1) * length);
    type Completion = { choices: [{ logprobs: { token_logprobs: number[] } }] };
    const { choices } = await post<Completion>(`${url}/v1/completions`, {
      prompt,
      max_tokens: 1,
      echo: true,
      logprobs: 1,
    });
    scored.push(...choices[0].logprobs.token_logprobs.slice(length / 2 + 1, length));
  }
  const ours = Math.exp(-scored.reduce((sum, logprob) => sum + logprob) / scored.length);
  const files = ['-m', pathOf(`${type}.gguf`), '-f', pathOf('prose.txt')];
  const sizes = ['-c', length, '-b', length, '--chunks', chunks, '-t', 1].map(String);
  const report = runProgram('llama-perplexity', [...files, ...sizes, '--no-warmup', '--no-escape']);
  const theirs = Number(/Final estimate: PPL = ([\d.]+)/.exec(report)?.[1]);
  const gap = ours / theirs - 1;
  return verdict(
    Math.abs(gap) <= tolerance,
    `${ours.toFixed(4)} over ${scored.length} tokens, and ${theirs} in llama.cpp: ${(100 * gap).toFixed(2)}%`,
  );
}

export async function checkChat(url: string): Promise<string> {
  type Chat = { choices: [{ message: { content: string }; finish_reason: string }] };
  const messages = [{ role: 'user', content: 'What is the capital of France?' }];
  const { choices } = await post<Chat>(`${url}/v1/chat/completions`, { messages, temperature: 0, max_tokens: 128 });
  const [{ message, finish_reason: reason }] = choices;
  return verdict(
    message.content.includes('Paris') && reason === 'stop',
    `${JSON.stringify(message.content)}, ${reason}`,
  );
}
