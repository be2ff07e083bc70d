import type {
  FinishedRequest,
  FinishReason,
  Generation,
  GenerationRequest,
  GenerationStats,
  PromptEvent,
  TokenLogprobs,
  TokensEvent,
} from '../types.js';
import { LogprobList } from './logprob-list.js';

/** With more unread tokens and alternatives than this, a request is paused until its reader has caught up. */
export const MAX_UNREAD_VALUES = 32_768;

type GenerationEvent = PromptEvent | TokensEvent;

interface GrowingEvent extends TokensEvent {
  readonly tokens: number[];
  readonly logprobs: TokenLogprobs[] | undefined;
  finish: 'stop' | 'length' | undefined;
}

interface Sample {
  readonly index: number;
  readonly prompt: OpenPrompt;
  reason: FinishReason | 'error' | undefined;
  tokens: number;
  lastTokenAt: number;
  /** Its event in the queue, which gains tokens until it is read. */
  unread?: GrowingEvent | undefined;
}

interface Reader {
  resolve(result: IteratorResult<GenerationEvent>): void;
  reject(error: Error): void;
}

/** One of a generation's requests. */
export interface OpenPrompt {
  readonly index: number;
  readonly request: GenerationRequest;
  readonly generation: OpenGeneration;
  readonly samples: Sample[];
  openSamples: number;
  logprobs: LogprobList | undefined;
  startedAt?: number;
  firstTokenAt?: number;
}

/** What a generation needs of the engine. */
export interface GenerationHost {
  stop(prompt: number, sample: number): void;
  command(type: 'cancel' | 'pause' | 'resume'): void;
  /** The count of its sequences that run or wait has changed by so many. Paused ones do neither. */
  queued(change: number): void;
  finished(prompt: number, summary: FinishedRequest): void;
}

/** Requests as the main thread holds them: what has come from the scheduler and has not been read. Times are seconds. */
export class OpenGeneration implements Generation, AsyncIterator<GenerationEvent> {
  readonly stats: GenerationStats;
  readonly prompts: OpenPrompt[];

  private readonly samples: Sample[] = [];
  private openSamples: number;
  private queue: GenerationEvent[] = [];
  private readonly readers: Reader[] = [];
  private error: Error | undefined;
  private unreadValues = 0;
  /** `unreadValues` after the last batch: one large batch does not make a slow reader. */
  private staleValues = 0;
  private paused = false;

  constructor(
    requests: readonly GenerationRequest[],
    arrivedAt: number,
    private readonly host: GenerationHost,
  ) {
    this.stats = { arrivedAt, preemptions: 0, acceptedDrafts: 0 };
    this.prompts = requests.map((request, index) => {
      const logprobs = request.promptLogprobs === undefined ? undefined : new LogprobList();
      const prompt: OpenPrompt = { index, request, generation: this, samples: [], openSamples: request.n, logprobs };
      while (prompt.samples.length < request.n) {
        const sample = { index: this.samples.length, prompt, reason: undefined, tokens: 0, lastTokenAt: 0 };
        prompt.samples.push(sample);
        this.samples.push(sample);
      }
      return prompt;
    });
    this.openSamples = this.samples.length;
    host.queued(this.openSamples);
  }

  [Symbol.asyncIterator](): AsyncIterator<GenerationEvent> {
    return this;
  }

  next(): Promise<IteratorResult<GenerationEvent>> {
    return new Promise((resolve, reject) => {
      this.readers.push({ resolve, reject });
      this.serveReaders();
    });
  }

  async return(): Promise<IteratorResult<GenerationEvent>> {
    this.cancel();
    return { done: true, value: undefined };
  }

  stop(index: number): void {
    const sample = this.samples[index];
    if (!sample) throw new RangeError(`the request has no sample ${index}`);
    if (sample.unread) this.queue = this.queue.filter((event) => event !== sample.unread);
    sample.unread = undefined;
    if (!sample.reason) {
      this.host.stop(sample.prompt.index, sample.prompt.samples.indexOf(sample));
      this.endSample(sample, 'stop', process.uptime());
    }
    this.serveReaders();
  }

  cancel(): void {
    this.queue = [];
    this.error = undefined;
    if (this.openSamples > 0) this.host.command('cancel');
    this.endAll('abort');
  }

  /** The reader gets what came before the error, and then the error. */
  fail(error: Error): void {
    this.error = error;
    if (this.prompts.length > 1) this.host.command('cancel');
    this.endAll('error');
  }

  start(prompt: OpenPrompt, now: number): void {
    prompt.startedAt = now;
    this.stats.startedAt ??= now;
  }

  promptRead(prompt: OpenPrompt, cachedTokens: number): void {
    this.queue.push({ type: 'prompt', index: prompt.index, cachedTokens, logprobs: prompt.logprobs });
    prompt.logprobs = undefined;
  }

  /** Returns the time since the sample's last token, if it had one. */
  addToken(
    prompt: OpenPrompt,
    index: number,
    logprobs: TokenLogprobs,
    finish: TokensEvent['finish'],
    now: number,
  ): number | undefined {
    const sample = prompt.samples[index] as Sample;
    if (sample.reason) return undefined;
    const event = this.unreadEvent(sample);
    event.tokens.push(logprobs.token);
    event.logprobs?.push(logprobs);
    this.unreadValues += 1 + logprobs.top.length + logprobs.logprobTokens.length;
    const gap = sample.tokens++ > 0 ? now - sample.lastTokenAt : undefined;
    sample.lastTokenAt = now;
    prompt.firstTokenAt ??= now;
    this.stats.firstTokenAt ??= now;
    this.stats.lastTokenAt = now;
    if (finish) this.finish(prompt, index, finish, now);
    return gap;
  }

  finish(prompt: OpenPrompt, index: number, finish: 'stop' | 'length', now: number): void {
    const sample = prompt.samples[index] as Sample;
    if (sample.reason) return;
    this.unreadEvent(sample).finish = finish;
    this.endSample(sample, finish, now);
  }

  /** Call once after a batch that touched this generation. */
  deliver(): void {
    if (this.staleValues > MAX_UNREAD_VALUES) this.setPaused(true);
    this.staleValues = this.unreadValues;
    this.serveReaders();
  }

  private setPaused(paused: boolean): void {
    if (paused === this.paused || this.openSamples === 0) return;
    this.paused = paused;
    this.host.command(paused ? 'pause' : 'resume');
    this.host.queued(paused ? -this.openSamples : this.openSamples);
  }

  private unreadEvent(sample: Sample): GrowingEvent {
    if (!sample.unread) {
      const { logprobs: topCount, logprobTokenIds } = sample.prompt.request;
      const logprobs = topCount !== undefined || logprobTokenIds?.length ? [] : undefined;
      sample.unread = { type: 'tokens', sample: sample.index, tokens: [], logprobs, finish: undefined };
      this.queue.push(sample.unread);
    }
    return sample.unread;
  }

  private serveReaders(): void {
    while (this.readers.length > 0 && (this.queue.length > 0 || this.openSamples === 0)) {
      const reader = this.readers.shift() as Reader;
      const event = this.queue.shift();
      if (event) {
        if (event.type === 'tokens') this.markRead(event);
        reader.resolve({ done: false, value: event });
      } else if (this.error) {
        reader.reject(this.error);
        this.error = undefined;
      } else reader.resolve({ done: true, value: undefined });
    }
    if (this.queue.length > 0) return;
    this.unreadValues = 0;
    this.staleValues = 0;
    this.setPaused(false);
  }

  private markRead(event: TokensEvent): void {
    (this.samples[event.sample] as Sample).unread = undefined;
    this.unreadValues -= event.tokens.length;
    for (const { top, logprobTokens } of event.logprobs ?? []) this.unreadValues -= top.length + logprobTokens.length;
    this.staleValues = Math.min(this.staleValues, this.unreadValues);
  }

  private endAll(reason: 'abort' | 'error'): void {
    const now = process.uptime();
    for (const sample of this.samples) if (!sample.reason) this.endSample(sample, reason, now);
    this.serveReaders();
  }

  private endSample(sample: Sample, reason: FinishReason | 'error', now: number): void {
    sample.reason = reason;
    this.openSamples--;
    if (!this.paused) this.host.queued(-1);
    const { prompt } = sample;
    if (--prompt.openSamples > 0) return;
    const { startedAt = now, firstTokenAt = now } = prompt;
    this.host.finished(prompt.index, {
      promptTokens: prompt.request.prompt.length,
      maxTokens: prompt.request.maxTokens,
      samples: prompt.samples.map((ended) => ({ reason: ended.reason ?? reason, tokens: ended.tokens })),
      queueSeconds: startedAt - this.stats.arrivedAt,
      prefillSeconds: firstTokenAt - startedAt,
      decodeSeconds: now - firstTokenAt,
    });
  }
}
