// Requests whose right replies are known. Each of the demo's answers wins by a wide margin at every token, so neither
// rounding nor a mild penalty changes it, and a top_p of 0.5 leaves the sampler no other choice.
import type { Random } from '../support/random.js';
import { DEMO_ANSWERS } from '../support/text/demo.js';

export interface Answer {
  reasoning: string;
  text: string;
  /** The names and arguments of its tool calls, with no spaces. */
  calls: string;
  finish: string | undefined;
}

export interface Question {
  readonly path: string;
  readonly body: object;
  /** Each of its choices, or nothing if it must be refused with 400. */
  readonly choices: readonly Answer[] | undefined;
  readonly outputTokens?: number;
}

const SAMPLINGS: readonly object[] = [
  { temperature: 0 },
  { temperature: 0, logprobs: 2 },
  { temperature: 0, min_tokens: 1, presence_penalty: 0.2, frequency_penalty: 0.02 },
  { temperature: 0, prompt_logprobs: 1, stream: false },
  { temperature: 0.8, top_p: 0.5 },
  { temperature: 1, top_p: 0.5, seed: 7, priority: 1 },
];

/** Large bodies are prepared on threads. Sent from the start, they bring those threads up before memory is judged. */
const BULK = { user: 'u'.repeat(32 << 10) };

const CHATS = DEMO_ANSWERS.chats.filter(({ expect }) => expect.contentStartsWith === undefined);

function pick<T>(random: Random, items: readonly T[]): T {
  return items[random.below(items.length)] as T;
}

function completion(random: Random): Question {
  const { prompt, promptIds, max_tokens, outputIds, text, finish_reason } = pick(random, DEMO_ANSWERS.completions);
  const n = random.below(5) === 0 ? 2 : 1;
  return {
    path: '/v1/completions',
    body: { prompt: random.below(2) ? prompt : promptIds, max_tokens, n, ...pick(random, SAMPLINGS) },
    choices: Array(n).fill({ reasoning: '', text, calls: '', finish: finish_reason }),
    outputTokens: n * outputIds.length,
  };
}

function chat(random: Random): Question {
  const { request, expect } = pick(random, CHATS);
  const calls = (expect.tool_calls ?? []).map((call) => call.name + JSON.stringify(call.arguments)).join('');
  return {
    path: '/v1/chat/completions',
    body: { ...request, temperature: 0, max_tokens: 100 },
    choices: [{ reasoning: expect.reasoning ?? '', text: expect.content ?? '', calls, finish: expect.finish_reason }],
  };
}

/** The grammar alone decides the text, so one that loses its place shows. */
function constrained(random: Random): Question {
  const text = pick(random, [' Lima, then Oslo', ' 3, 2, 1']);
  return {
    path: '/v1/completions',
    body: {
      prompt: 'The capital of France is',
      max_tokens: 40,
      temperature: 0,
      structured_outputs: { choice: [text] },
    },
    choices: [{ reasoning: '', text, calls: '', finish: 'stop' }],
  };
}

function refused(random: Random): Question {
  const fields = pick(random, [{ temperature: -1 }, { prompt: [10_000_000] }, { max_tokens: 10_000_000 }]);
  return { path: '/v1/completions', body: { prompt: 'Hi', ...fields }, choices: undefined };
}

export function randomQuestion(random: Random): Question {
  const dice = random.below(100);
  const make = dice < 62 ? completion : dice < 92 ? chat : dice < 97 ? constrained : refused;
  const question = make(random);
  const body = { stream: random.below(2) === 0, ...question.body, ...(random.below(10) === 0 && BULK) };
  return { ...question, body: body.stream ? { ...body, stream_options: { include_usage: true } } : body };
}
