// npm run bench:scaling [-- NAME]: what a request costs the server's own process, at a usual size and at ten times that.
// The model's workers are left out. Each figure comes from a fresh server, since a peak of memory never falls.
import { writeFileSync } from 'node:fs';
import { Writable } from 'node:stream';
import { fixed } from '../src/bench/table.js';
import { MIB } from '../src/units.js';
import { printTable } from '../test/support/print-table.js';
import { startServer } from '../test/support/server.js';
import { cpuSeconds, peakResidentBytes } from './processes.js';

const FACTOR = 10;
/** A usual request is too short to time once. */
const USUAL_ROUNDS = 4;
/** CPU time is noisy, and the collector works harder in a larger heap. */
const SLACK = 1.3;
/** Growth below this is the young generation's, which comes and goes whatever the job. */
const NOISE_BYTES: number = 8 * MIB;

type Case = readonly [path: string, body: (scale: number) => object];

const range = <T>(length: number, item: (index: number) => T): T[] => Array.from({ length }, (_, index) => item(index));
const says = (content: string): object => ({ model: 'demo', messages: [{ role: 'user', content }] });
const text = (unit: string): Case => [
  '/v1/messages/count_tokens',
  (scale) => says(unit.repeat(Math.floor((800_000 * scale) / unit.length))),
];
const outputLogprobs = (stream: boolean): Case => [
  '/v1/chat/completions',
  (scale) => ({
    ...says('Hi'),
    n: 12 * scale,
    max_tokens: 200,
    ignore_eos: true,
    logprobs: true,
    top_logprobs: 20,
    stream,
  }),
];

const CASES: Readonly<Record<string, Case>> = {
  'Prompt logprobs, n = 12': [
    '/v1/completions',
    (scale) => ({ prompt: range(500, Number), n: 12 * scale, max_tokens: 1, prompt_logprobs: 20 }),
  ],
  'Output logprobs, n = 12': outputLogprobs(false),
  'The same, streamed': outputLogprobs(true),
  '200 prompts, with long lists': [
    '/v1/completions',
    (scale) => ({
      prompt: range(200 * scale, (index) => `Hi ${index}`),
      max_tokens: 1,
      logit_bias: Object.fromEntries(range(1000, (id) => [id, -1])),
      bad_words: range(1024, (index) => `not phrase ${index}`),
    }),
  ],
  'English, 800,000 characters': text('The river is low, so the ferry stays in.\n'),
  Chinese: text('河水很浅，所以渡船今天不开，大家只好走远路。'),
  Russian: text('Река обмелела, и паром сегодня не ходит. '),
  Arabic: text('النهر ضحل، ولذلك لا تبحر العبارة اليوم. '),
  Thai: text('แม่น้ำตื้นเรือข้ามฟากจึงไม่ออกวันนี้ '),
  'CSV numbers': text('12.5,3301,0.77,41,2024-05-01\n'),
};

async function measure([path, body]: Case, scale: number, rounds: number): Promise<{ seconds: number; bytes: number }> {
  const server = await startServer(['--device', 'cpu', '--threads', '1']);
  const send = async (route: string, fields: object): Promise<void> => {
    const response = await fetch(server.url + route, { method: 'POST', body: JSON.stringify(fields) });
    if (response.status !== 200) throw new Error(`${route} answered ${response.status}: ${await response.text()}`);
    await response.body?.pipeTo(Writable.toWeb(new Writable({ write: (_, __, done) => done() })));
  };
  try {
    // Starts the thread for large bodies, and then resets the peak.
    await send('/tokenize', { prompt: 'warm '.repeat(4000) });
    writeFileSync(`/proc/${server.pid}/clear_refs`, '5');
    const [seconds, bytes] = [cpuSeconds(server.pid), peakResidentBytes(server.pid)];
    await send(path, body(scale));
    const growth = peakResidentBytes(server.pid) - bytes;
    for (let round = 1; round < rounds; round++) await send(path, body(scale));
    return { seconds: (cpuSeconds(server.pid) - seconds) / rounds, bytes: growth };
  } finally {
    await server.stop();
  }
}

const lines = [];
for (const [name, job] of Object.entries(CASES)) {
  if (!name.includes(process.argv[2] ?? '')) continue;
  const [usual, large] = [await measure(job, 1, USUAL_ROUNDS), await measure(job, FACTOR, 1)];
  const [time, memory] = [large.seconds / usual.seconds, large.bytes / Math.max(usual.bytes, NOISE_BYTES)];
  const isLinear = Math.max(time, memory) <= SLACK * FACTOR;
  if (!isLinear) process.exitCode = 1;
  lines.push({
    Request: name,
    'CPU s': fixed(usual.seconds),
    'At 10x': fixed(large.seconds),
    'Time ratio': fixed(time, 1),
    MiB: fixed(usual.bytes / MIB, 0),
    'MiB at 10x': fixed(large.bytes / MIB, 0),
    'Memory ratio': fixed(memory, 1),
    '': isLinear ? 'ok' : 'FAIL',
  });
}
printTable("The server's CPU time and peak growth in memory, with the demo model", lines);
