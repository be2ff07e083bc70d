import type { GenerationRequest, TokenScores, TokensEvent } from '../../engine/types.js';
import { Detokenizer } from '../../text/detokenizer.js';
import { appendPart, ReplyParser } from '../../text/parsers/reply-parser.js';
import type { Part } from '../../text/parsers/types.js';
import { StopMatcher } from '../../text/stop-matcher.js';
import type { Vocabulary } from '../../text/vocabulary.js';
import type { Job, PromptInfo, Update, Usage } from './job.js';

/** One sample's way from tokens to parts. It takes a token at a time, so that how steps group them cannot matter. */
export class Choice {
  private readonly detokenizer: Detokenizer;
  private readonly stops: StopMatcher;
  private readonly parser: ReplyParser;
  private pending: Update;
  private tokenCount = 0;
  private calls = 0;
  private endedCalls = 0;

  constructor(
    index: number,
    prompt: PromptInfo,
    private readonly request: GenerationRequest,
    private readonly job: Job,
    private readonly vocabulary: Vocabulary,
    private readonly usage: Usage,
  ) {
    this.detokenizer = new Detokenizer(vocabulary, request.prompt);
    this.stops = new StopMatcher(job.stopStrings, job.keepStop);
    this.parser = new ReplyParser(job.shape);
    this.pending = { choice: index, prompt, tokens: [], scores: [], parts: [] };
  }

  /** Gives an update unless the job's interval asks for more tokens first. */
  advance({ tokens, scores, finish }: TokensEvent): Update | undefined {
    for (const [at, token] of tokens.entries()) {
      this.take(token, scores?.[at], finish === 'stop' && at === tokens.length - 1);
      if (this.stops.matched !== undefined) break;
    }
    if (finish || this.stops.matched !== undefined) this.end(finish === 'stop' ? tokens.at(-1) : undefined);
    const update = this.pending;
    if (!update.ending && !update.prompt && update.tokens.length < this.job.interval) return undefined;
    this.pending = { choice: update.choice, tokens: [], scores: [], parts: [] };
    return update;
  }

  private take(token: number, scores: TokenScores | undefined, isStop: boolean): void {
    const { job, parser, pending } = this;
    pending.tokens.push(token);
    if (scores) pending.scores.push(scores);
    this.tokenCount++;
    this.usage.outputTokens++;
    if (parser.isReasoning) this.usage.reasoningTokens++;
    if (isStop && !job.keepStop) return;
    if (job.showControlTokens || this.vocabulary.isShown(token, parser.markers)) {
      this.write(this.detokenizer.push(token));
    }
  }

  private write(text: string): void {
    this.record(this.parser.push(this.stops.push(text, this.tokenCount > this.request.minTokens)));
  }

  private record(parts: readonly Part[]): void {
    for (const part of parts) {
      if (part.type === 'call') this.calls++;
      if (part.type === 'callEnd') this.endedCalls++;
      appendPart(this.pending.parts, part);
    }
  }

  private end(stopToken: number | undefined): void {
    if (this.stops.matched === undefined) this.write(this.detokenizer.end());
    const stop = this.stops.matched ?? stopToken;
    this.record(this.parser.push(this.stops.end()));
    this.record(this.parser.end(typeof stop !== 'number'));
    this.pending.ending = {
      reason: stop === undefined ? 'length' : 'stop',
      stop: stop === undefined || stop === this.vocabulary.data.eos ? null : stop,
      calledTools: stop !== undefined && this.calls > 0 && this.calls === this.endedCalls,
    };
  }
}
