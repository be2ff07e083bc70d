import { LogprobList } from '../../engine/requests/logprob-list.js';
import type { GenerationRequest, TokenLogprobs, TokensEvent } from '../../engine/types.js';
import { Detokenizer } from '../../text/detokenizer.js';
import { TOOL_MARKERS } from '../../text/parsers/formats.js';
import { appendPart, ReplyParser } from '../../text/parsers/reply-parser.js';
import type { Part } from '../../text/parsers/types.js';
import { StopMatcher } from '../../text/stop-matcher.js';
import type { Vocabulary } from '../../text/vocabulary.js';
import type { Job, PromptInfo, Update, Usage } from './job.js';

export function emptyUpdate(choice: number, prompt?: PromptInfo): Update {
  return { choice, prompt, tokens: [], logprobs: new LogprobList(), parts: [], contentLogprobs: new LogprobList() };
}

/** Turns one sample's tokens into parts. It takes a token at a time, so that how steps group them cannot matter. */
export class Choice {
  private readonly detokenizer: Detokenizer;
  private readonly stops: StopMatcher;
  private readonly parser: ReplyParser;
  /** The control tokens that spell these are shown. */
  private readonly markers: readonly string[];
  /** The length of an end token that the request asks to see, which is no part of the answer. */
  private shownEnd = 0;
  /** Of the tokens that have given no part yet. */
  private heldLogprobs: LogprobList | undefined;
  private pending: Update;
  private reasoningTokens = 0;
  private calls = 0;
  private endedCalls = 0;

  constructor(
    index: number,
    prompt: PromptInfo,
    request: GenerationRequest,
    private readonly job: Job,
    private readonly vocabulary: Vocabulary,
    private readonly usage: Usage,
  ) {
    this.detokenizer = new Detokenizer(vocabulary, request.prompt);
    this.stops = new StopMatcher(job.stopStrings, job.keepStop);
    this.parser = new ReplyParser(job.shape, this.stops, request.minTokens);
    // A grammar counts the markers of every format as text.
    this.markers = job.hasGrammar ? [...this.parser.markers, ...TOOL_MARKERS] : this.parser.markers;
    this.pending = emptyUpdate(index, prompt);
  }

  /** The text after the reasoning, with its calls as the model wrote them. */
  get answer(): string {
    const { answer = '' } = this.parser;
    return answer.slice(0, answer.length - this.shownEnd);
  }

  /** Gives an update unless the job's interval asks for more tokens first. */
  advance({ tokens, logprobs, finish }: TokensEvent): Update | undefined {
    for (const [at, token] of tokens.entries()) {
      this.take(token, logprobs?.[at], finish === 'stop' && at === tokens.length - 1);
      if (this.stops.matched !== undefined) break;
    }
    if (finish || this.stops.matched !== undefined) this.end(finish === 'stop' ? tokens.at(-1) : undefined);
    const update = this.pending;
    if (!update.ending && !update.prompt && update.tokens.length < this.job.interval) return undefined;
    this.pending = emptyUpdate(update.choice);
    return update;
  }

  private take(token: number, logprobs: TokenLogprobs | undefined, isStop: boolean): void {
    const { job, parser, pending } = this;
    pending.tokens.push(token);
    if (logprobs) pending.logprobs.push(logprobs);
    this.usage.outputTokens++;
    const isShown =
      (!isStop || job.keepStop) && (job.showControlTokens || this.vocabulary.isShown(token, this.markers));
    const text = isShown ? this.detokenizer.push(token) : '';
    if (isStop && this.isEnd(token)) this.shownEnd = text.length;
    if (logprobs && isShown && job.hasContentLogprobs) {
      this.heldLogprobs ??= new LogprobList();
      this.heldLogprobs.push(logprobs);
    }
    const wasReasoning = parser.reasoning.isOpen;
    this.record(parser.push(text));
    if (wasReasoning || parser.reasoning.isOpen) this.heldLogprobs = undefined;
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
    if (this.heldLogprobs && parts.some(({ type }) => type === 'content'))
      this.pending.contentLogprobs.append(this.heldLogprobs);
    if (parts.length > 0) this.heldLogprobs = undefined;
    const { tokens } = this.parser.reasoning;
    this.usage.reasoningTokens += tokens - this.reasoningTokens;
    this.reasoningTokens = tokens;
  }

  private end(stopToken: number | undefined): void {
    const unfinished = this.detokenizer.end();
    if (unfinished) this.record(this.parser.push(unfinished));
    this.record(this.parser.end(stopToken === undefined ? 'length' : this.isEnd(stopToken) ? 'model' : 'stopToken'));
    const stop = this.stops.matched ?? stopToken;
    this.pending.ending = {
      reason: stop === undefined ? 'length' : 'stop',
      stop: stop === undefined || stop === this.vocabulary.data.eos ? null : stop,
      isCut: !this.isEnd(stop),
      calledTools: stop !== undefined && this.calls > 0 && this.calls === this.endedCalls,
    };
  }
}
