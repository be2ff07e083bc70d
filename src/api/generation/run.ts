import type { Engine, Generation, GenerationRequest } from '../../engine/types.js';
import { COMPILE_SECONDS } from '../../text/grammar/grammar.js';
import { appendPart } from '../../text/parsers/reply-parser.js';
import type { Vocabulary } from '../../text/vocabulary.js';
import { Choice } from './choice.js';
import type { Job, Run, Update, Usage } from './job.js';
import { merge } from './merge.js';
import { type Checker, ReplyCheck } from './reply-check.js';

/** A job in the engine. Aborting `signal`, or leaving the iteration, cancels it. */
export class EngineRun implements Run {
  readonly usage: Usage;
  private readonly generations: Generation[] = [];
  private readonly updates: AsyncGenerator<Update>;
  private first: Promise<IteratorResult<Update>> | undefined;

  constructor(
    engine: Engine,
    private readonly vocabulary: Vocabulary,
    private readonly checker: Checker,
    private readonly job: Job,
    private readonly signal: AbortSignal,
  ) {
    signal.throwIfAborted();
    const promptTokens = job.requests.reduce((sum, { prompt }) => sum + prompt.length, 0);
    this.usage = { promptTokens, cachedTokens: 0, outputTokens: 0, reasoningTokens: 0 };
    try {
      for (const request of job.requests) this.generations.push(engine.generate(request));
    } catch (error) {
      this.cancel();
      throw error;
    }
    signal.addEventListener('abort', () => this.cancel(), { once: true });
    this.updates = this.read();
  }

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
        this.cancel();
        return { done: true, value: undefined };
      },
    };
  }

  async collect(): Promise<Update[]> {
    const choices: Update[] = [];
    for await (const update of this) {
      choices[update.choice] ??= { ...update, tokens: [], scores: [], parts: [], contentScores: [] };
      const whole = choices[update.choice] as Update;
      for (const token of update.tokens) whole.tokens.push(token);
      for (const scores of update.scores) whole.scores.push(scores);
      for (const scores of update.contentScores) whole.contentScores.push(scores);
      for (const part of update.parts) appendPart(whole.parts, part);
      whole.ending = update.ending;
    }
    return choices;
  }

  private cancel(): void {
    for (const generation of this.generations) generation.cancel();
  }

  private async *read(): AsyncGenerator<Update> {
    const choices = new Map<number, { readonly choice: Choice; readonly check: ReplyCheck | undefined }>();
    const { schemas } = this.job;
    const sources = this.generations.map((generation) => generation[Symbol.asyncIterator]());
    try {
      for await (const [index, event] of merge(sources)) {
        const request = this.job.requests[index] as GenerationRequest;
        const firstChoice = index * request.n;
        if (event.type === 'prompt') {
          this.usage.cachedTokens += event.cachedTokens;
          const prompt = { index, tokens: request.prompt, scores: event.scores };
          for (let at = firstChoice; at < firstChoice + request.n; at++) {
            const choice = new Choice(at, prompt, request, this.job, this.vocabulary, this.usage);
            choices.set(at, { choice, check: schemas && new ReplyCheck(schemas, this.checker, this.signal) });
          }
          continue;
        }
        const { choice, check } = choices.get(firstChoice + event.sample) ?? {};
        const update = choice?.advance(event);
        if (!choice || !update) continue;
        if (update.ending) {
          choices.delete(update.choice);
          if (!event.finish) this.generations[index]?.stop(event.sample);
        }
        if (check) await check.review(update, update.ending ? choice.answer : '');
        yield update;
      }
    } finally {
      this.cancel();
    }
    this.signal.throwIfAborted();
  }
}
