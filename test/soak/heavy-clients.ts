// Clients that ask for as much as the limits allow, or that stall, and one that only watches its own stream.
import { once } from 'node:events';
import { type ClientRequest, type IncomingMessage, request } from 'node:http';
import { connect } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';

const [COMPLETIONS, CHAT, COUNT] = ['/v1/completions', '/v1/chat/completions', '/v1/messages/count_tokens'];
/** How long a client that stalls stays. */
const STALL_MS = 5000;

const range = <T>(length: number, item: (index: number) => T): T[] => Array.from({ length }, (_, index) => item(index));
const says = (content: string): object => ({ model: 'demo', messages: [{ role: 'user', content }] });
const json = (body: object): Buffer => Buffer.from(JSON.stringify(body));

function post(url: string, body: Buffer): ClientRequest {
  return request(url, { method: 'POST', agent: false })
    .on('error', () => {})
    .end(body);
}

/** Reads the reply to its end. It must be served, or refused by a 4xx that names a limit. */
async function read(url: string, body: Buffer): Promise<void> {
  const [response] = (await once(post(url, body), 'response')) as [IncomingMessage];
  let tail = '';
  for await (const chunk of response) tail = (tail + chunk.subarray(-300)).slice(-300);
  const { statusCode = 0 } = response;
  const isRight =
    statusCode === 200 ? !tail.includes('"error"') : statusCode < 500 && /limit|maximum|at most/.test(tail);
  if (!isRight) throw new Error(`a heavy request to ${url} got ${statusCode}: ${tail}`);
}

async function leaveAfter(ms: number, client: { destroy(): void }): Promise<void> {
  await sleep(ms);
  client.destroy();
}

const unread = (url: string, body: object, ms: number): Promise<void> =>
  leaveAfter(
    ms,
    post(url, json(body)).on('response', (response) => response.on('error', () => {})),
  );

function writeRaw(url: string, text: string, ms: number): Promise<void> {
  const socket = connect(Number(new URL(url).port), '127.0.0.1').on('error', () => {});
  socket.resume().write(text);
  return leaveAfter(ms, socket);
}

const rawPost = (body: string, length = body.length): string =>
  `POST ${COMPLETIONS} HTTP/1.1\r\nHost: localhost\r\nContent-Length: ${length}\r\nContent-Type: application/json\r\n\r\n${body}`;

const LONG = { max_tokens: 100, ignore_eos: true };

/** Made before anything is timed, since making them holds this process up. */
export function heavyClients(url: string): Record<string, () => Promise<unknown>> {
  const reads = (path: string, body: object): (() => Promise<void>) => {
    const bytes = json(body);
    return () => read(url + path, bytes);
  };
  const large = reads(CHAT, says('The river is low today. '.repeat(2_500_000)));
  const bias = Object.fromEntries(range(1000, (id) => [id, -1]));
  const streamed = { ...LONG, stream: true, logprobs: 20, logprob_token_ids: range(100, Number) };
  return {
    'prompt logprobs': reads(COMPLETIONS, { prompt: range(250, Number), n: 128, max_tokens: 1, prompt_logprobs: 20 }),
    'output logprobs': reads(CHAT, { ...says('Hi'), ...LONG, n: 128, logprobs: true, top_logprobs: 20 }),
    'a batch with lists': reads(COMPLETIONS, {
      prompt: range(512, () => 'Hi'),
      max_tokens: 1,
      logit_bias: bias,
      bad_words: range(1024, (index) => `not phrase ${index}`),
    }),
    'Chinese text': reads(COUNT, says('河水很浅，所以渡船今天不开。\n'.repeat(530_000))),
    'CSV numbers': reads(COUNT, says('12.5,3301,0.77,41,2024-05-01\n'.repeat(275_000))),
    'stop strings': reads(COMPLETIONS, {
      prompt: 'Hi',
      ...LONG,
      n: 8,
      allowed_token_ids: [64],
      stop: range(256, (index) => `${'a'.repeat(500)}b${index}${'a'.repeat(500)}`),
    }),
    // A refusal in the middle of an upload can reach its client as a closed connection.
    'large bodies': () =>
      Promise.all(
        range(24, () => large().catch((error) => /EPIPE|ECONNRESET/.test(error.code) || Promise.reject(error))),
      ),
    'a stalled upload': () => writeRaw(url, rawPost('{"prompt":', 60 << 20), STALL_MS),
    'a slow grammar': () => unread(url + COMPLETIONS, { prompt: 'Hi', guided_regex: '([a-z]{1,900} ){1,900}' }, 500),
    'an unread batch': () => unread(url + COMPLETIONS, { prompt: range(256, () => 'Hi'), ...streamed }, STALL_MS),
    'a pipelined leaver': () => writeRaw(url, rawPost(JSON.stringify({ prompt: 'Hi', ...streamed })).repeat(8), 200),
  };
}

/** Reads one stream, every other one under a grammar, and gives its longest silence after its first token. */
export async function longestPause(url: string, round: number): Promise<number> {
  const body = {
    prompt: 'Hi',
    max_tokens: 400,
    stream: true,
    ...(round % 2 ? { guided_regex: '[a-z]{4000}' } : { ignore_eos: true }),
  };
  const [response] = (await once(post(url + COMPLETIONS, json(body)), 'response')) as [IncomingMessage];
  let [longest, last, text] = [0, Number.POSITIVE_INFINITY, ''];
  for await (const chunk of response) {
    longest = Math.max(longest, performance.now() - last);
    last = performance.now();
    text += chunk;
  }
  if (!text.includes('"finish_reason":"length"')) throw new Error(`a bystander's stream broke: ${text.slice(-300)}`);
  return longest;
}
