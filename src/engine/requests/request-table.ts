import { ZERO_COUNTERS } from '../counters.js';
import { QueueFullError } from '../errors.js';
import { type BatchReader, bestFirst } from '../thread/batch-reader.js';
import { type BatchHeader, type Command, FINISHES, RecordKind } from '../thread/protocol.js';
import type { EngineReport, FinishedRequest, Generation, GenerationRequest } from '../types.js';
import { OpenGeneration, type OpenPrompt } from './generation.js';

export interface QueueSettings {
  readonly ranks: number;
  readonly maxNumSeqs: number;
  readonly maxNumQueuedSeqs: number;
}

/** The open requests, on the main thread. It routes the scheduler's records to them, and times them. */
export class RequestTable {
  private readonly open = new Map<number, OpenPrompt>();
  /** Those in the batch that is being read, which may end before their last record. */
  private readonly touched = new Map<number, OpenPrompt>();
  private readonly finished: FinishedRequest[] = [];
  private lastId = 0;
  private openSequences = 0;
  /** How many sequences can run: fewer than the limit while the cache is what holds others back. */
  private runnable: number;

  constructor(
    private readonly settings: QueueSettings,
    private readonly send: (command: Command) => void,
  ) {
    this.runnable = settings.maxNumSeqs;
  }

  add(requests: readonly GenerationRequest[]): Generation {
    const { maxNumQueuedSeqs } = this.settings;
    const sequences = requests.reduce((sum, { n }) => sum + n, 0);
    // An idle engine takes any request, since trying again later could never go better.
    if (this.openSequences > 0 && this.openSequences + sequences > this.runnable + maxNumQueuedSeqs)
      throw new QueueFullError(`the queue is full: at most ${maxNumQueuedSeqs} sequences may wait`);
    const id = this.lastId + 1;
    this.lastId += requests.length;
    // Before it is sent: the scheduler's thread may start it before this one goes on.
    const arrivedAt = process.uptime();
    this.send({
      type: 'add',
      id,
      requests: requests.map((request) => ({ ...request, prompt: new Int32Array(request.prompt) })),
    });
    const generation = new OpenGeneration(requests, arrivedAt, {
      stop: (prompt, sample) => this.send({ type: 'stop', id: id + prompt, sample }),
      command: (type) => this.send({ type, id, count: requests.length }),
      queued: (change) => {
        this.openSequences += change;
      },
      finished: (prompt, summary) => {
        this.open.delete(id + prompt);
        this.finished.push(summary);
      },
    });
    for (const prompt of generation.prompts) this.open.set(id + prompt.index, prompt);
    return generation;
  }

  fail(id: number, error: Error): void {
    this.open.get(id)?.generation.fail(error);
  }

  /** Fails every request, and returns the last report. */
  failAll(error: Error): EngineReport {
    for (const id of [...this.open.keys()]) this.fail(id, error);
    const idle = { ...ZERO_COUNTERS, running: 0, waiting: 0, cacheUsage: 0, hostUsage: 0, diskUsage: 0 };
    return { ...idle, steps: [], firstTokenSeconds: [], interTokenSeconds: [], finished: this.finished.splice(0) };
  }

  take(header: BatchHeader, batch: BatchReader): EngineReport {
    const { time: now, stepsInFlight: _, runnableSequences, ...gaugesAndCounters } = header;
    this.runnable = runnableSequences;
    const steps: { tokens: number; rankSeconds: number[] }[] = [];
    const drafts: { checked: number; accepted: number }[] = [];
    const firstTokenSeconds: number[] = [];
    const interTokenSeconds: number[] = [];
    // A sample's tokens of one step are adjacent, and count as one output.
    let lastPrompt: OpenPrompt | undefined;
    let lastSample = 0;
    while (!batch.atEnd) {
      const kind = batch.next();
      if (kind === RecordKind.step) {
        const step = { tokens: batch.next(), rankSeconds: [] as number[] };
        for (let rank = 0; rank < this.settings.ranks; rank++) step.rankSeconds.push(batch.next());
        steps.push(step);
        lastPrompt = undefined;
        continue;
      }
      // A request that has ended here may still have records on their way, which are read and dropped.
      const id = batch.next();
      const prompt = this.open.get(id);
      if (prompt) this.touched.set(id, prompt);
      if (kind === RecordKind.drafts) {
        const [checked, accepted, stats] = [batch.next(), batch.next(), this.touched.get(id)?.generation.stats];
        drafts.push({ checked, accepted });
        if (stats) stats.acceptedDrafts += accepted;
      } else if (kind === RecordKind.token) {
        const sample = batch.next();
        const finish = FINISHES[batch.next()];
        const logprobs = batch.logprobs(bestFirst);
        if (!prompt) continue;
        const { generation } = prompt;
        if (prompt.firstTokenAt === undefined) firstTokenSeconds.push(now - generation.stats.arrivedAt);
        const gap = generation.addToken(prompt, sample, logprobs, finish, now);
        if (gap !== undefined && (prompt !== lastPrompt || sample !== lastSample)) interTokenSeconds.push(gap);
        lastPrompt = prompt;
        lastSample = sample;
      } else takeRecord(kind, batch, prompt, now);
    }
    for (const generation of new Set(Array.from(this.touched.values(), (prompt) => prompt.generation)))
      generation.deliver();
    this.touched.clear();
    const finished = this.finished.splice(0);
    return { steps, drafts, firstTokenSeconds, interTokenSeconds, finished, ...gaugesAndCounters };
  }
}

function takeRecord(kind: number, batch: BatchReader, prompt: OpenPrompt | undefined, now: number): void {
  if (kind === RecordKind.started) {
    prompt?.generation.start(prompt, now);
  } else if (kind === RecordKind.preempted) {
    if (prompt) prompt.generation.stats.preemptions++;
  } else if (kind === RecordKind.promptLogprob) {
    const logprobs = batch.logprobs(bestFirst);
    prompt?.logprobs?.push(logprobs);
  } else if (kind === RecordKind.promptRead) {
    const cachedTokens = batch.next();
    prompt?.generation.promptRead(prompt, cachedTokens);
  } else {
    const sample = batch.next();
    prompt?.generation.finish(prompt, sample, 'length', now);
  }
}
