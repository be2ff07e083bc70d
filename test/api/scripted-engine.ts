import { setImmediate as nextTurn } from 'node:timers/promises';
import type {
  Engine,
  EngineHealth,
  EngineInfo,
  Generation,
  GenerationRequest,
  GenerationStats,
  PromptEvent,
  TokenLogprobs,
  TokensEvent,
} from '../../src/engine/types.js';

export interface Script {
  /** What each sample writes, until a stop token or the request's limit. It repeats if it runs out. */
  readonly tokens: readonly number[];
  /** Tokens in each step; the last repeats. */
  readonly steps?: readonly number[];
  /** Awaited before each step, and may throw. */
  readonly beforeStep?: (step: number) => Promise<unknown>;
}

export interface ScriptedGeneration {
  readonly request: GenerationRequest;
  readonly stopped: number[];
  steps: number;
  cancelled: boolean;
}

/** The token is the best, at -0.5, and each id after it is one lower. */
function logprobsOf(
  token: number,
  count: number,
  { logprobTokenIds = [] }: GenerationRequest,
  size: number,
): TokenLogprobs {
  const top = Array.from({ length: count }, (_, at) => ({ token: (token + at) % size, logprob: -0.5 - at }));
  const logprobTokens = logprobTokenIds.map((id) => ({ token: id, logprob: Number.NEGATIVE_INFINITY }));
  return { token, logprob: -0.5, rank: 1, top, logprobTokens };
}

/** An engine that writes what the test tells it to. */
export class ScriptedEngine implements Engine {
  readonly info: EngineInfo;
  readonly generations: ScriptedGeneration[] = [];
  script: (request: GenerationRequest) => Script = () => ({ tokens: [0] });
  stats: (arrivedAt: number) => Partial<GenerationStats> = () => ({});
  state: EngineHealth = 'ready';
  cachedTokens = 0;
  resets = 0;

  constructor(vocabularySize: number, maxModelLen: number) {
    const rankMemory = [{ weights: 3, cache: 2, activations: 1, graphs: 0 }];
    this.info = {
      device: 'cpu',
      ranks: 1,
      vocabularySize,
      maxModelLen,
      maxNumSeqs: 4,
      pageSize: 16,
      cachePages: 64,
      rankMemory,
    };
  }

  get last(): ScriptedGeneration {
    return this.generations.at(-1) as ScriptedGeneration;
  }

  health(): EngineHealth {
    return this.state;
  }

  generate(...requests: GenerationRequest[]): Generation {
    const scripts = requests.map((request) => this.script(request));
    const records = requests.map(
      (request): ScriptedGeneration => ({ request, stopped: [], steps: 0, cancelled: false }),
    );
    this.generations.push(...records);
    const { n } = requests[0] as GenerationRequest;
    const plays = records.map((record, index) => this.play(scripts[index] as Script, record, index));
    const arrivedAt = process.uptime();
    return {
      stats: { arrivedAt, preemptions: 0, acceptedDrafts: 0, ...this.stats(arrivedAt) },
      async *[Symbol.asyncIterator]() {
        for (let play = plays.shift(); play; play = plays.shift()) {
          const { done, value } = await play.next();
          if (done) continue;
          plays.push(play);
          yield value;
        }
      },
      stop: (sample) => void records[Math.floor(sample / n)]?.stopped.push(sample % n),
      cancel: () => {
        for (const record of records) record.cancelled = true;
      },
    };
  }

  async resetPrefixCache(): Promise<void> {
    this.resets++;
  }

  async close(): Promise<void> {}

  private async *play(
    script: Script,
    record: ScriptedGeneration,
    index: number,
  ): AsyncGenerator<PromptEvent | TokensEvent> {
    const { request } = record;
    const { steps = [1], beforeStep = () => nextTurn() } = script;
    const score = (tokens: readonly number[], count: number | undefined): TokenLogprobs[] | undefined =>
      count === undefined
        ? undefined
        : tokens.map((token) => logprobsOf(token, count, request, this.info.vocabularySize));
    for (let written = 0, finish: TokensEvent['finish']; !finish && record.stopped.length < request.n; record.steps++) {
      await beforeStep(record.steps);
      if (record.cancelled) return;
      if (record.steps === 0) {
        const logprobs = score(request.prompt.slice(1), request.promptLogprobs);
        yield { type: 'prompt', index, cachedTokens: this.cachedTokens, logprobs };
      }
      const tokens: number[] = [];
      while (!finish && tokens.length < (steps[record.steps] ?? steps.at(-1) ?? 1) && written < request.maxTokens) {
        tokens.push(script.tokens[written++ % script.tokens.length] as number);
        if (request.stopTokens.includes(tokens.at(-1) as number)) finish = 'stop';
      }
      if (written === request.maxTokens) finish ??= 'length';
      for (let sample = 0; sample < request.n; sample++) {
        if (record.stopped.includes(sample)) continue;
        yield {
          type: 'tokens',
          sample: index * request.n + sample,
          tokens,
          logprobs: score(tokens, request.logprobs),
          finish,
        };
      }
    }
  }
}
