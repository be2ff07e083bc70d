// Reads streams to their end, in a process of its own so that the server's thread is timed alone.
import { once } from 'node:events';
import { type IncomingMessage, request } from 'node:http';

const [url, streams, tokens] = process.argv.slice(2);

async function readStream(): Promise<void> {
  const sent = request(`${url}/v1/completions`, { method: 'POST', headers: { 'content-type': 'application/json' } });
  sent.end(JSON.stringify({ prompt: [1], max_tokens: Number(tokens), ignore_eos: true, stream: true }));
  const [response] = (await once(sent, 'response')) as [IncomingMessage];
  const chunks: Buffer[] = [];
  await once(
    response.on('data', (chunk: Buffer) => chunks.push(chunk)),
    'end',
  );
  const text = Buffer.concat(chunks).toString();
  if (!text.includes('"finish_reason":"length"')) throw new Error(`a stream ended early: ${text.slice(-300)}`);
}

await Promise.all(Array.from({ length: Number(streams) }, readStream));
