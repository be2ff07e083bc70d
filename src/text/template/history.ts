// What a conversation needs before a template can be given it.
import type { ToolFormat } from '../parsers/types.js';
import type { Message, ToolCall } from './conversation.js';

/** A result for each call up to the last that has one, and then any others. */
function inOrderOf(calls: readonly ToolCall[], results: readonly Message[]): Message[] {
  // Some clients give several calls one id, so each id has its places, the first last.
  const places = new Map<string | undefined, number[]>(calls.map(({ id }) => [id, []]));
  for (const [place, { id }] of [...calls.entries()].reverse()) places.get(id)?.push(place);
  const placed: (Message | undefined)[] = [];
  const others: Message[] = [];
  for (const result of results) {
    const place = places.get(result.callId)?.pop();
    if (place === undefined) others.push(result);
    else placed[place] = result;
  }
  others.reverse();
  const fill = (place: number): Message =>
    others.pop() ?? { role: 'tool', callId: calls[place]?.id, content: ['[No result was given for this call]'] };
  return Array.from(placed, (result, place) => result ?? fill(place)).concat(others.reverse());
}

/** Most templates print no ids, so the model pairs results with calls by their position. */
export function withResultsInOrder(messages: readonly Message[]): Message[] {
  const turns: Message[][] = [[]];
  for (const [at, message] of messages.entries()) {
    if (message.role === 'assistant' && messages[at - 1]?.role !== 'assistant') turns.push([]);
    turns.at(-1)?.push(message);
  }
  return turns.flatMap((turn) => {
    const isResult = ({ role }: Message): boolean => role === 'tool';
    const calls = turn.flatMap((message) => message.calls ?? []);
    const results = inOrderOf(calls, turn.filter(isResult));
    const last = turn.findLastIndex(isResult);
    let used = 0;
    return turn.flatMap((message, at) =>
      at === last ? results.slice(used) : isResult(message) ? (results[used++] as Message) : message,
    );
  });
}

/** Gives foreign call ids the model's own form, which it would otherwise imitate. */
export function withOwnIds(messages: readonly Message[], ownIds: NonNullable<ToolFormat['ownIds']>): Message[] {
  const renamed = new Map<string | undefined, string>();
  let count = 0;
  const rename = (call: ToolCall): ToolCall => {
    const made = ownIds.make(call.name, count++);
    const id = ownIds.matches(call.id) ? call.id : made;
    renamed.set(call.id, id);
    return { ...call, id };
  };
  return messages.map((message) => ({
    ...message,
    calls: message.calls?.map(rename),
    callId: renamed.get(message.callId) ?? message.callId,
  }));
}

export function withSystemSection(messages: readonly Message[], section: string): Message[] {
  const [first, ...rest] = messages;
  if (first?.role !== 'system') return [{ role: 'system', content: [section] }, ...messages];
  return [{ ...first, content: [`${first.content.join('\n')}\n\n${section}`] }, ...rest];
}
