import { once } from 'node:events';
import { type Agent, type IncomingMessage, request } from 'node:http';
import { text as readAll } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import { isDeepStrictEqual } from 'node:util';
import type { Answer, Question } from './workload.js';

/** `blamed`: the server took the request for the cause of the kills, and said so. */
export type Outcome = 'right' | 'refused' | 'blamed' | 'left';

interface Message {
  readonly content?: string | null;
  readonly reasoning?: string | null;
  readonly tool_calls?: readonly { readonly function: { readonly name?: string; readonly arguments?: string } }[];
}

/** A whole reply or a chunk, of a completion or a chat. */
interface Part {
  readonly error?: { readonly code: number; readonly message: string };
  readonly usage?: { readonly completion_tokens: number } | null;
  readonly choices?: readonly {
    readonly index: number;
    readonly text?: string;
    readonly message?: Message;
    readonly delta?: Message;
    readonly finish_reason: string | null;
  }[];
}

function partsOf(reply: string): Part[] {
  if (!reply.startsWith('data: ')) return [JSON.parse(reply)];
  if (!reply.endsWith('data: [DONE]\n\n')) throw new Error(`a stream was cut off: ${reply.slice(-200)}`);
  return [...reply.matchAll(/^data: (\{.*)$/gm)].map(([, data]) => JSON.parse(data as string));
}

function answersOf(parts: readonly Part[]): Answer[] {
  const answers: Answer[] = [];
  for (const choice of parts.flatMap(({ choices }) => choices ?? [])) {
    const answer = answers[choice.index] ?? { reasoning: '', text: '', calls: '', finish: undefined };
    const message = choice.message ?? choice.delta;
    answers[choice.index] = answer;
    answer.reasoning += message?.reasoning ?? '';
    answer.text += choice.text ?? message?.content ?? '';
    for (const { function: call } of message?.tool_calls ?? [])
      answer.calls += `${call.name ?? ''}${call.arguments ?? ''}`.replaceAll(' ', '');
    answer.finish ??= choice.finish_reason ?? undefined;
  }
  return answers;
}

function judge({ body, choices, outputTokens }: Question, parts: readonly Part[]): Outcome {
  const error = parts.find((part) => part.error)?.error;
  if (error?.code === 400 && !choices) return 'refused';
  if (error?.message.includes('keeps making the workers fail')) return 'blamed';
  const answers = answersOf(parts);
  const tokens = parts.at(-1)?.usage?.completion_tokens;
  if (!error && isDeepStrictEqual(answers, choices) && tokens === (outputTokens ?? tokens)) return 'right';
  throw new Error(`${JSON.stringify(body)} got ${JSON.stringify(error ?? { answers, tokens })}`);
}

/** Throws on a wrong reply. With `leaveAfterMs`, it hangs up then or at the reply's first bytes. */
export async function ask(url: string, agent: Agent, question: Question, leaveAfterMs?: number): Promise<Outcome> {
  const call = request(url + question.path, { method: 'POST', agent });
  call.end(JSON.stringify(question.body));
  const responded = once(call, 'response') as Promise<[IncomingMessage]>;
  if (leaveAfterMs === undefined) return judge(question, partsOf(await readAll((await responded)[0])));
  await Promise.race([responded.then(([response]) => once(response, 'data')), sleep(leaveAfterMs)]);
  call.on('error', () => {}).destroy();
  return 'left';
}
