import type { GenerationRequest, TokenScores, TokensEvent } from '../../engine/types.js';
import { Detokenizer } from '../../text/detokenizer.js';
import { TOOL_MARKERS } from '../../text/parsers/formats.js';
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
  /** The control tokens that spell these are shown. */
  private readonly markers: readonly string[];
  /** Kept only for a check. */
  private text = '';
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
    // A grammar counts the markers of every format as text.
    this.markers = job.hasGrammar ? [...this.parser.markers, ...TOOL_MARKERS] : this.parser.markers;
    this.pending = { choice: index, prompt, tokens: [], scores: [], parts: [] };
  }

  /** The text after the reasoning, with its calls as the model wrote them. */
  get answer(): string {
    return this.text.slice(this.parser.answerStart ?? this.text.length);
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
    if (!job.showControlTokens && !this.vocabulary.isShown(token, this.markers)) return;
    const { text } = this;
    this.write(this.detokenizer.push(token));
    // An end token that the request asks to see is no part of the answer.
    if (isStop && this.isEnd(token)) this.text = text;
  }

  private write(text: string): void {
    this.parse(this.stops.push(text, this.tokenCount > this.request.minTokens));
  }

  private parse(text: string): void {
    if (this.job.schemas?.answer) this.text += text;
    this.record(this.parser.push(text));
  }

  private isEnd(stop: string | number | undefined): boolean {
    return typeof stop === 'number' && this.vocabulary.data.endTokens.includes(stop);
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
    this.parse(this.stops.end());
    this.record(this.parser.end(typeof stop !== 'number'));
    this.pending.ending = {
      reason: stop === undefined ? 'length' : 'stop',
      stop: stop === undefined || stop === this.vocabulary.data.eos ? null : stop,
      isCut: !this.isEnd(stop),
      calledTools: stop !== undefined && this.calls > 0 && this.calls === this.endedCalls,
    };
  }
}
