import type { Engine, Generation, GenerationRequest, GenerationStats } from '../../engine/types.js';
import { COMPILE_SECONDS } from '../../text/grammar/grammar.js';
import { appendPart } from '../../text/parsers/reply-parser.js';
import type { Vocabulary } from '../../text/vocabulary.js';
import { Choice, emptyUpdate } from './choice.js';
import type { Ending, Job, Update, Usage } from './job.js';
import { logprobBytesPerToken, minReplyBytes, OUTPUT_TOKEN_BYTES, startingBytes } from './job-memory.js';
import { type Checker, ReplyCheck } from './reply-check.js';

/** The request that a job runs for. */
export interface CompletionOwner {
  readonly signal: AbortSignal;
  /** As `MemoryBudget.charge`. A revoked lease aborts the signal. */
  charge(bytes: number, isNew?: boolean): void;
}

/** A job in the engine. Aborting the owner's signal, or leaving the iteration, cancels it. */
export class Completion implements AsyncIterable<Update> {
  /** Up to the last update that was read. */
  readonly usage: Usage;
  /** Of the choices that have ended. */
  readonly finishReasons = new Set<Ending['reason']>();
  private readonly generation: Generation;
  private readonly updates: AsyncGenerator<Update>;
  private first: Promise<IteratorResult<Update>> | undefined;
  /** Charged ahead for output that is sure to come. */
  private prepaid: number;

  constructor(
    engine: Engine,
    private readonly vocabulary: Vocabulary,
    private readonly checker: Checker,
    readonly job: Job,
    private readonly isKept: boolean,
    private readonly owner: CompletionOwner,
  ) {
    this.prepaid = isKept ? minReplyBytes(job) : 0;
    owner.charge(startingBytes(job) + this.prepaid, true);
    owner.signal.throwIfAborted();
    const promptTokens = job.requests.reduce((sum, { prompt }) => sum + prompt.length, 0);
    this.usage = { promptTokens, cachedTokens: 0, outputTokens: 0, reasoningTokens: 0 };
    this.generation = engine.generate(...job.requests);
    owner.signal.addEventListener('abort', () => this.generation.cancel(), { once: true });
    this.updates = this.read();
  }

  get stats(): GenerationStats {
    return this.generation.stats;
  }

  /** Resolves once the job's grammar, if any, can no longer be refused. Call it before sending a stream's headers. */
  async accepted(): Promise<void> {
    if (!this.job.hasGrammar) return;
    // A grammar is compiled before the first token. A long prefill must not hold the headers back past its deadline.
    this.first = this.updates.next();
    let timer: NodeJS.Timeout | undefined;
    const deadline = new Promise((resolve) => {
      timer = setTimeout(resolve, 1500 * COMPILE_SECONDS);
    });
    await Promise.race([this.first, deadline]).finally(() => clearTimeout(timer));
  }

  /** Not a generator, since each layer of those costs every token several promises. */
  [Symbol.asyncIterator](): AsyncIterator<Update> {
    return {
      next: () => {
        const next = this.first ?? this.updates.next();
        this.first = undefined;
        return next;
      },
      return: async () => {
        this.generation.cancel();
        return { done: true, value: undefined };
      },
    };
  }

  /** Waits for the end, and gives each choice as one update, in order. */
  async collect(): Promise<Update[]> {
    const choices: Update[] = [];
    for await (const update of this) {
      choices[update.choice] ??= emptyUpdate(update.choice, update.prompt);
      const whole = choices[update.choice] as Update;
      for (const token of update.tokens) whole.tokens.push(token);
      whole.logprobs.append(update.logprobs);
      for (const part of update.parts) appendPart(whole.parts, part);
      whole.ending = update.ending;
    }
    return choices;
  }

  private chargeOutput(bytes: number): void {
    const covered = Math.min(this.prepaid, bytes);
    this.prepaid -= covered;
    this.owner.charge(bytes - covered);
  }

  private async *read(): AsyncGenerator<Update> {
    const choices = new Map<number, { readonly choice: Choice; readonly check?: ReplyCheck; tokens: number }>();
    const { job, owner, generation } = this;
    const logprobBytes = logprobBytesPerToken(job);
    try {
      for await (const event of generation) {
        if (event.type === 'prompt') {
          const { index, cachedTokens, logprobs } = event;
          const request = job.requests[index] as GenerationRequest;
          this.usage.cachedTokens += cachedTokens;
          const prompt = { index, tokens: request.prompt, logprobs };
          for (let at = index * request.n; at < (index + 1) * request.n; at++) {
            const choice = new Choice(at, prompt, request, job, this.vocabulary, this.usage);
            const check = job.schemas && new ReplyCheck(job.schemas, this.checker, owner.signal);
            choices.set(at, { choice, check, tokens: 0 });
          }
          continue;
        }
        const open = choices.get(event.sample);
        if (!open) continue;
        open.tokens += event.tokens.length;
        this.chargeOutput(event.tokens.length * (OUTPUT_TOKEN_BYTES + logprobBytes));
        const update = open.choice.advance(event);
        if (!update) continue;
        if (update.ending) {
          choices.delete(update.choice);
          this.finishReasons.add(update.ending.reason);
          if (!event.finish) generation.stop(event.sample);
        }
        if (open.check) await open.check.review(update, update.ending ? open.choice.answer : '');
        yield update;
        if (this.isKept) continue;
        owner.charge(-update.tokens.length * logprobBytes - (update.ending ? open.tokens * OUTPUT_TOKEN_BYTES : 0));
      }
    } finally {
      generation.cancel();
    }
    owner.signal.throwIfAborted();
  }
}
