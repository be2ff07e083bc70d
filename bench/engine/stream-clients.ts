// Reads streams to their end, in a process of its own so that the server's thread is timed alone.
import { once } from 'node:events';
import { type IncomingMessage, request } from 'node:http';
import { sumOf } from '../../src/bench/sum.js';

export interface RoundOfStreams {
  readonly microsecondsPerStep: number;
  readonly tokensPerEvent: number;
}

const [url, ...counts] = process.argv.slice(2);
const [streams, tokens, rounds] = counts.map(Number) as [number, number, number];

async function readStream(): Promise<Buffer[]> {
  const sent = request(`${url}/v1/completions`, { method: 'POST', headers: { 'content-type': 'application/json' } });
  sent.end(JSON.stringify({ prompt: [1], max_tokens: tokens, ignore_eos: true, stream: true }));
  const [response] = (await once(sent, 'response')) as [IncomingMessage];
  const chunks: Buffer[] = [];
  await once(
    response.on('data', (chunk: Buffer) => chunks.push(chunk)),
    'end',
  );
  return chunks;
}

function eventsIn(chunks: readonly Buffer[]): number {
  const text = Buffer.concat(chunks).toString();
  if (!text.includes('"finish_reason":"length"')) throw new Error(`a stream ended early: ${text.slice(-300)}`);
  return text.match(/^data: \{/gm)?.length ?? 0;
}

const results: RoundOfStreams[] = [];
while (results.length < rounds) {
  const start = performance.now();
  const replies = await Promise.all(Array.from({ length: streams }, readStream));
  const microsecondsPerStep = ((performance.now() - start) * 1000) / tokens;
  results.push({ microsecondsPerStep, tokensPerEvent: (streams * tokens) / sumOf(replies, eventsIn) });
}
console.log(JSON.stringify(results));
