import type {
  FinishedRequest,
  FinishReason,
  Generation,
  GenerationRequest,
  PromptEvent,
  TokenScores,
  TokensEvent,
} from './types.js';

/** With more unread tokens and alternatives than this, a request is set aside until its reader has caught up. */
export const MAX_UNREAD_VALUES = 32_768;

type GenerationEvent = PromptEvent | TokensEvent;

interface GrowingEvent extends TokensEvent {
  readonly tokens: number[];
  readonly scores: TokenScores[] | undefined;
  finish: 'stop' | 'length' | undefined;
}

interface Sample {
  reason: FinishReason | 'error' | undefined;
  tokens: number;
  lastTokenAt: number;
  /** Its event in the queue, which gains tokens until it is read. */
  unread: GrowingEvent | undefined;
}

interface Reader {
  resolve(result: IteratorResult<GenerationEvent>): void;
  reject(error: Error): void;
}

/** What a generation needs of the engine. */
export interface GenerationHost {
  stop(sample: number): void;
  command(type: 'cancel' | 'pause' | 'resume'): void;
  sampleEnded(): void;
  finished(summary: FinishedRequest): void;
}

/** A request as the main thread holds it: what has come from the scheduler and has not been read. Times are seconds. */
export class OpenGeneration implements Generation, AsyncIterator<GenerationEvent> {
  readonly arrivedAt = process.uptime();
  startedAt: number | undefined;
  firstTokenAt: number | undefined;

  private readonly samples: Sample[];
  private readonly promptTokens: number;
  private readonly maxTokens: number;
  private readonly wantsScores: boolean;
  private promptScores: TokenScores[] | undefined;
  private openSamples: number;
  private queue: GenerationEvent[] = [];
  private readonly readers: Reader[] = [];
  private error: Error | undefined;
  private unreadValues = 0;
  /** `unreadValues` after the last batch: one large batch does not make a slow reader. */
  private staleValues = 0;
  private paused = false;

  constructor(
    request: GenerationRequest,
    private readonly host: GenerationHost,
  ) {
    this.samples = Array.from({ length: request.n }, () => ({
      reason: undefined,
      tokens: 0,
      lastTokenAt: 0,
      unread: undefined,
    }));
    this.openSamples = request.n;
    this.promptTokens = request.prompt.length;
    this.maxTokens = request.maxTokens;
    this.wantsScores = request.logprobs !== undefined || (request.probeTokens?.length ?? 0) > 0;
    this.promptScores = request.promptLogprobs === undefined ? undefined : [];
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
      this.host.stop(index);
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
    this.endAll('error');
  }

  addPromptScore(scores: TokenScores): void {
    this.promptScores?.push(scores);
  }

  promptRead(cachedTokens: number): void {
    this.queue.push({ type: 'prompt', cachedTokens, scores: this.promptScores });
    this.promptScores = undefined;
  }

  /** Returns the time since the sample's last token, if it had one. */
  addToken(index: number, scores: TokenScores, finish: TokensEvent['finish'], now: number): number | undefined {
    const sample = this.samples[index] as Sample;
    if (sample.reason) return undefined;
    const event = this.unreadEvent(index);
    event.tokens.push(scores.token);
    event.scores?.push(scores);
    this.unreadValues += 1 + scores.top.length + scores.probes.length;
    const gap = sample.tokens++ > 0 ? now - sample.lastTokenAt : undefined;
    sample.lastTokenAt = now;
    this.firstTokenAt ??= now;
    if (finish) this.finish(index, finish, now);
    return gap;
  }

  finish(index: number, finish: 'stop' | 'length', now: number): void {
    const sample = this.samples[index] as Sample;
    if (sample.reason) return;
    this.unreadEvent(index).finish = finish;
    this.endSample(sample, finish, now);
  }

  /** Call once after a batch that touched this request. */
  deliver(): void {
    if (this.staleValues > MAX_UNREAD_VALUES && !this.paused && this.openSamples > 0) {
      this.paused = true;
      this.host.command('pause');
    }
    this.staleValues = this.unreadValues;
    this.serveReaders();
  }

  private unreadEvent(index: number): GrowingEvent {
    const sample = this.samples[index] as Sample;
    if (!sample.unread) {
      const scores = this.wantsScores ? [] : undefined;
      sample.unread = { type: 'tokens', sample: index, tokens: [], scores, finish: undefined };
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
    if (this.paused && this.openSamples > 0) this.host.command('resume');
    this.paused = false;
  }

  private markRead(event: TokensEvent): void {
    (this.samples[event.sample] as Sample).unread = undefined;
    this.unreadValues -= event.tokens.length;
    for (const { top, probes } of event.scores ?? []) this.unreadValues -= top.length + probes.length;
    this.staleValues = Math.min(this.staleValues, this.unreadValues);
  }

  private endAll(reason: 'abort' | 'error'): void {
    const now = process.uptime();
    for (const sample of this.samples) if (!sample.reason) this.endSample(sample, reason, now);
    this.serveReaders();
  }

  private endSample(sample: Sample, reason: FinishReason | 'error', now: number): void {
    sample.reason = reason;
    this.host.sampleEnded();
    if (--this.openSamples > 0) return;
    const startedAt = this.startedAt ?? now;
    const firstTokenAt = this.firstTokenAt ?? now;
    this.host.finished({
      promptTokens: this.promptTokens,
      maxTokens: this.maxTokens,
      samples: this.samples.map((ended) => ({ reason: ended.reason ?? reason, tokens: ended.tokens })),
      queueSeconds: startedAt - this.arrivedAt,
      prefillSeconds: firstTokenAt - startedAt,
      decodeSeconds: now - firstTokenAt,
    });
  }
}
