import { QueueFullError } from './errors.js';
import { OpenGeneration } from './generation.js';
import type { BatchReader } from './thread/batch-reader.js';
import { type Command, FINISHES, RecordKind } from './thread/protocol.js';
import type { EngineReport, FinishedRequest, Generation, GenerationRequest } from './types.js';

export interface QueueSettings {
  readonly ranks: number;
  readonly maxSequences: number;
  readonly maxQueuedSequences: number;
}

type Total = 'promptTokens' | 'generatedTokens' | 'preemptions' | 'nonFiniteOutputs' | 'prefixQueries' | 'prefixHits';

/** The open requests, on the main thread. It deals the scheduler's batches out to them, and times them. */
export class RequestTable {
  private readonly open = new Map<number, OpenGeneration>();
  private readonly touched = new Set<OpenGeneration>();
  private readonly totals: Record<Total, number> = {
    promptTokens: 0,
    generatedTokens: 0,
    preemptions: 0,
    nonFiniteOutputs: 0,
    prefixQueries: 0,
    prefixHits: 0,
  };
  private finished: FinishedRequest[] = [];
  private lastId = 0;
  private openSequences = 0;
  /** How many sequences can run: fewer than the limit while the cache is what holds others back. */
  private runnable: number;

  constructor(
    private readonly settings: QueueSettings,
    private readonly send: (command: Command) => void,
  ) {
    this.runnable = settings.maxSequences;
  }

  add(request: GenerationRequest): Generation {
    const { maxQueuedSequences } = this.settings;
    // An idle engine takes any request, since trying again later could never go better.
    if (this.openSequences > 0 && this.openSequences + request.n > this.runnable + maxQueuedSequences)
      throw new QueueFullError(`the queue is full: at most ${maxQueuedSequences} sequences may wait`);
    const id = ++this.lastId;
    const generation = new OpenGeneration(request, {
      stop: (sample) => this.send({ type: 'stop', id, sample }),
      command: (type) => this.send({ type, id }),
      sampleEnded: () => this.openSequences--,
      finished: (summary) => {
        this.open.delete(id);
        this.finished.push(summary);
      },
    });
    this.send({ type: 'add', id, request: { ...request, prompt: new Int32Array(request.prompt) } });
    this.open.set(id, generation);
    this.openSequences += request.n;
    return generation;
  }

  fail(id: number, error: Error): void {
    this.open.get(id)?.fail(error);
  }

  /** Fails every request, and returns the last report. */
  failAll(error: Error): EngineReport {
    for (const generation of [...this.open.values()]) generation.fail(error);
    return {
      running: 0,
      waiting: 0,
      cacheUsage: 0,
      promptTokens: 0,
      generatedTokens: 0,
      preemptions: 0,
      nonFiniteOutputs: 0,
      prefixQueries: 0,
      prefixHits: 0,
      steps: [],
      firstTokenSeconds: [],
      interTokenSeconds: [],
      finished: this.takeFinished(),
    };
  }

  take(batch: BatchReader): EngineReport {
    const now = batch.header('time');
    const steps: { tokens: number; rankSeconds: number[] }[] = [];
    const drafts: { checked: number; accepted: number }[] = [];
    const firstTokenSeconds: number[] = [];
    const interTokenSeconds: number[] = [];
    // A sample's tokens of one step are adjacent, and count as one output.
    let lastGeneration: OpenGeneration | undefined;
    let lastSample = 0;
    while (!batch.atEnd) {
      const kind = batch.next();
      if (kind === RecordKind.step) {
        const step = { tokens: batch.next(), rankSeconds: [] as number[] };
        for (let rank = 0; rank < this.settings.ranks; rank++) step.rankSeconds.push(batch.next());
        steps.push(step);
        lastGeneration = undefined;
        continue;
      }
      if (kind === RecordKind.drafts) {
        drafts.push({ checked: batch.next(), accepted: batch.next() });
        continue;
      }
      // A request that has ended here may still have records on their way, which are read and dropped.
      const generation = this.open.get(batch.next());
      if (generation) this.touched.add(generation);
      if (kind === RecordKind.token) {
        const sample = batch.next();
        const finish = FINISHES[batch.next()];
        const scores = batch.scores();
        if (!generation) continue;
        if (generation.firstTokenAt === undefined) firstTokenSeconds.push(now - generation.arrivedAt);
        const gap = generation.addToken(sample, scores, finish, now);
        if (gap !== undefined && (generation !== lastGeneration || sample !== lastSample)) interTokenSeconds.push(gap);
        lastGeneration = generation;
        lastSample = sample;
      } else takeRecord(kind, batch, generation, now);
    }
    for (const generation of this.touched) generation.deliver();
    this.touched.clear();

    const isBlocked = batch.header('waitingSequences') > 0;
    this.runnable = isBlocked ? batch.header('admittedSequences') : this.settings.maxSequences;
    return {
      running: batch.header('runningRequests'),
      waiting: batch.header('waitingRequests'),
      cacheUsage: batch.header('cacheUsage'),
      promptTokens: this.gain(batch, 'promptTokens'),
      generatedTokens: this.gain(batch, 'generatedTokens'),
      preemptions: this.gain(batch, 'preemptions'),
      nonFiniteOutputs: this.gain(batch, 'nonFiniteOutputs'),
      prefixQueries: this.gain(batch, 'prefixQueries'),
      prefixHits: this.gain(batch, 'prefixHits'),
      steps,
      drafts,
      firstTokenSeconds,
      interTokenSeconds,
      finished: this.takeFinished(),
    };
  }

  private gain(batch: BatchReader, total: Total): number {
    const before = this.totals[total];
    this.totals[total] = batch.header(total);
    return this.totals[total] - before;
  }

  private takeFinished(): FinishedRequest[] {
    const { finished } = this;
    this.finished = [];
    return finished;
  }
}

function takeRecord(kind: number, batch: BatchReader, generation: OpenGeneration | undefined, now: number): void {
  if (kind === RecordKind.started) {
    if (generation) generation.startedAt = now;
  } else if (kind === RecordKind.promptScore) {
    const scores = batch.scores();
    generation?.addPromptScore(scores);
  } else if (kind === RecordKind.promptRead) {
    const cachedTokens = batch.next();
    generation?.promptRead(cachedTokens);
  } else {
    const sample = batch.next();
    generation?.finish(sample, 'length', now);
  }
}
