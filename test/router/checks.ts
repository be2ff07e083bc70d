// Each check gives its figures or throws.
import { driveAgents } from '../../src/bench/url/agents.js';
import { messageOf } from '../../src/errors.js';
import { metricOf, type RunningServer } from '../support/server.js';
import { type Fleet, until } from './fleet.js';

/**
 * The agents end with about 820 pages between them. A replica holds 60% of that, so no one of them serves all. They are
 * many, so that a random placement all but never overfills one, and no multiple of 3, which round robin would keep apart.
 */
export const PAGES = { replica: 495, large: 1485 };
const AGENTS = { agents: 25, turns: 5, promptLength: 400, turnLength: 16, outputLength: 8 };

/** The share of their histories that agents find cached, after the first turn. */
export async function hitRate(url: string, seed: number, concurrency: number): Promise<number> {
  const { servers } = await driveAgents({
    ...AGENTS,
    concurrency,
    targets: [{ url }],
    seed,
    chat: true,
    timeoutSeconds: 120,
  });
  const shares = servers[0]?.turns.flatMap(({ cachedShare }) => cachedShare?.mean ?? []) ?? [];
  return shares.reduce((sum, share) => sum + share) / shares.length;
}

type Route = 'chat/completions' | 'messages';

const CLIENTS: readonly Route[] = ['chat/completions', 'messages', 'chat/completions', 'messages'];

let conversations = 0;

/** Resolves once the stream is open. `ended` then gives what went wrong, if anything did. */
async function openStream(url: string, tokens: number, route: Route): Promise<{ ended: Promise<string | undefined> }> {
  const content = `${Math.sin(++conversations).toString(36).slice(3).repeat(8)} Tell me a story.`;
  const fields = { model: 'demo', messages: [{ role: 'user', content }], max_tokens: tokens, stream: true };
  const body = JSON.stringify({ ...fields, ignore_eos: true });
  const response = await fetch(`${url}/v1/${route}`, {
    method: 'POST',
    headers: { 'content-type': 'application/json' },
    body,
  });
  const judge = (text: string): string | undefined =>
    response.ok && /\[DONE\]|message_stop/.test(text) && !text.includes('"error"')
      ? undefined
      : `${response.status} ${text.slice(-200)}`;
  return { ended: response.text().then(judge, messageOf) };
}

/** The router does not read a request for messages, so only its session's id can bring it back to its replica. */
export async function checkSessions({ url }: Fleet): Promise<string> {
  const ids = Array.from({ length: 12 }, (_, index) =>
    Math.cos(index + 1)
      .toString(36)
      .slice(3),
  );
  const cachedFor = async (id: string): Promise<number> => {
    const response = await fetch(`${url}/v1/messages`, {
      method: 'POST',
      headers: { 'content-type': 'application/json', 'x-claude-code-session-id': id },
      body: JSON.stringify({ model: 'demo', max_tokens: 8, messages: [{ role: 'user', content: id.repeat(20) }] }),
    });
    const { usage } = (await response.json()) as { usage: { input_tokens: number; cache_read_input_tokens: number } };
    return usage.cache_read_input_tokens / (usage.cache_read_input_tokens + usage.input_tokens);
  };
  await Promise.all(ids.map(cachedFor));
  let found = 0;
  for (const id of ids) found += Number((await cachedFor(id)) > 0.5);
  const figures = `${found} of ${ids.length} sessions found their history`;
  if (found < ids.length) throw new Error(figures);
  return figures;
}

const loadOf = async ({ url }: RunningServer): Promise<number> =>
  ((await (await fetch(`${url}/load`)).json()) as { server_load: number }).server_load;

/** Clients that each open a stream when their last has ended, while `work` runs. */
async function underLoad(url: string, work: () => Promise<void>): Promise<{ requests: number; failures: string[] }> {
  const outcome = { requests: 0, failures: [] as string[] };
  let isDone = false;
  const clients = CLIENTS.map(async (route) => {
    for (; !isDone; outcome.requests++) {
      const failure = await (await openStream(url, 60, route)).ended;
      if (failure) outcome.failures.push(failure);
    }
  });
  await work().finally(() => {
    isDone = true;
  });
  await Promise.all(clients);
  return outcome;
}

async function replace(fleet: Fleet, at: number): Promise<void> {
  await fleet.startReplica(at);
  const replica = fleet.replicas[at] as RunningServer;
  await until('a new replica got work', async () => (await metricOf(replica, 'vllm:generation_tokens_total')) > 0);
}

export async function checkKill(fleet: Fleet): Promise<string> {
  const streams = await Promise.all(Array.from({ length: 9 }, () => openStream(fleet.url, 900, 'chat/completions')));
  const loads = await Promise.all(fleet.replicas.map(loadOf));
  const at = loads.indexOf(Math.max(...loads));
  process.kill((fleet.replicas[at] as RunningServer).pid, 'SIGKILL');
  let failed = 0;
  const { requests, failures } = await underLoad(fleet.url, async () => {
    failed = (await Promise.all(streams.map(({ ended }) => ended))).filter(Boolean).length;
    await replace(fleet, at);
  });
  const figures = `${failed} streams failed, of ${loads.join(' + ')} open; and ${failures.length} of ${requests} later ones`;
  if (failed === 0 || failed !== loads[at] || failures.length > 0) throw new Error(`${figures} ${failures[0] ?? ''}`);
  return figures;
}

export async function checkRollingUpdate(fleet: Fleet): Promise<string> {
  const { requests, failures } = await underLoad(fleet.url, async () => {
    for (const [at, replica] of fleet.replicas.entries()) {
      await until('a replica had a stream open', async () => (await loadOf(replica)) > 0);
      const { code } = await replica.stop();
      if (code !== 0) throw new Error(`a replica exited with ${code}`);
      await replace(fleet, at);
    }
  });
  const figures = `${failures.length} of ${requests} requests failed`;
  if (failures.length > 0) throw new Error(`${figures}: ${failures[0]}`);
  return figures;
}
