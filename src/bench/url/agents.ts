// Agents that take turns, each with a history that grows: what a server's prefix cache is for.
import pLimit from 'p-limit';
import { Noise } from '../../checks/noise.js';
import { percentile } from '../percentile.js';
import { sumOf } from '../sum.js';
import { fixed, formatTable, percent } from '../table.js';
import { Client, type ClientSettings, type Stream, type Target } from './client.js';
import { figuresOf } from './figures.js';
import { promptOf, wordCounter } from './prompts.js';

export interface AgentSettings extends ClientSettings {
  readonly targets: readonly Target[];
  readonly agents: number;
  readonly turns: number;
  /** How many agents have a request open. */
  readonly concurrency: number;
  /** In tokens: the first prompt, what each later turn adds, and each reply. */
  readonly promptLength: number;
  readonly turnLength: number;
  readonly outputLength: number;
  readonly seed: number;
}

export interface TurnFigures {
  readonly promptTokens: number;
  /** Of the turn before, with its reply: over all agents, and for the one that found least. Absent in the first turn. */
  readonly cachedShare: { readonly mean: number; readonly least: number } | undefined;
  /** Medians. */
  readonly firstTokenMs: number;
  readonly decodeTokensPerSecond: number | undefined;
}

export interface AgentReport {
  readonly seed: number;
  readonly servers: readonly {
    readonly url: string;
    readonly model: string;
    readonly notes: readonly string[];
    readonly turns: readonly TurnFigures[];
  }[];
}

function figuresOfTurn(streams: readonly Stream[], before: readonly Stream[] | undefined, asked: number): TurnFigures {
  const { promptTokens, firstTokenMs, decodeTokensPerSecond } = figuresOf([streams], asked);
  const shares = before?.map(({ promptTokens: history = asked, outputTokens = 0 }, agent) =>
    Math.min(1, (streams[agent] as Stream).cachedTokens / (history + outputTokens)),
  );
  const cachedShare = shares && { mean: sumOf(shares, (share) => share) / shares.length, least: percentile(shares, 0) };
  return { promptTokens, cachedShare, firstTokenMs: firstTokenMs.p50, decodeTokensPerSecond };
}

export async function driveAgents(settings: AgentSettings, starting?: (turn: number) => void): Promise<AgentReport> {
  const { agents, promptLength, turnLength, outputLength } = settings;
  const noise = new Noise(settings.seed);
  const clients = settings.targets.map((target) => new Client(target, settings));
  const wordsFor = await wordCounter(clients, noise);
  const runs = clients.map((client) => ({
    client,
    histories: Array.from({ length: agents }, (): string[] => []),
    turns: [] as Stream[][],
  }));
  for (let turn = 0; turn < settings.turns; turn++) {
    starting?.(turn + 1);
    const words =
      wordsFor(promptLength + turn * turnLength) - (turn > 0 ? wordsFor(promptLength + (turn - 1) * turnLength) : 0);
    const messages = Array.from({ length: agents }, () => (turn > 0 ? ' ' : '') + promptOf(noise, words));
    for (const { client, histories, turns } of runs) {
      const take = async (history: string[], agent: number): Promise<Stream> => {
        history.push(messages[agent] as string);
        const stream = await client.complete(history, outputLength);
        history.push(stream.text);
        return stream;
      };
      turns.push(await pLimit(settings.concurrency).map(histories, take));
    }
  }
  const servers = runs.map(({ client: { root, model, notes }, turns }) => ({
    url: root,
    model,
    notes: [...notes],
    turns: turns.map((streams, turn) => figuresOfTurn(streams, turns[turn - 1], promptLength + turn * turnLength)),
  }));
  return { seed: settings.seed, servers };
}

/** As Markdown. */
export function formatAgentReport({ servers }: AgentReport): string {
  const parts = servers.flatMap(({ url, model, notes, turns }) => {
    const lines = turns.map(({ promptTokens, cachedShare, firstTokenMs, decodeTokensPerSecond }, turn) => ({
      Turn: turn + 1,
      In: Math.round(promptTokens),
      'History cached': cachedShare ? percent(cachedShare.mean) : '',
      'At least': cachedShare ? percent(cachedShare.least) : '',
      'First ms p50': fixed(firstTokenMs, 1),
      'Times sooner than turn 1': fixed((turns[0] as TurnFigures).firstTokenMs / firstTokenMs, 1),
      'Decode tok/s': fixed(decodeTokensPerSecond ?? Number.NaN, 1),
    }));
    return [formatTable(`${model} at ${url}`, lines), ...notes.map((note) => `Note: ${note}.`)];
  });
  return parts.join('\n\n');
}
