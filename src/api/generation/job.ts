// The one generation interface: each protocol turns its request into a job, and the job's updates into its reply.
import type { LogprobList } from '../../engine/requests/logprob-list.js';
import type { GenerationRequest, TokenLogprobs } from '../../engine/types.js';
import type { Grammar } from '../../text/grammar/grammar.js';
import type { ReplyShape } from '../../text/parsers/shape.js';
import type { Part } from '../../text/parsers/types.js';

/** What a reply is checked against once it is written. */
export interface ReplySchemas {
  /** A schema, or a structural tag that has some. */
  readonly answer?: Grammar | undefined;
  /** By tool, the schema of its arguments. */
  readonly tools?: ReadonlyMap<string, Grammar> | undefined;
  readonly needsCall?: boolean | undefined;
  /** Absent: any tool may be called. */
  readonly allowedTools?: ReadonlySet<string> | undefined;
}

export interface Job {
  /** One for each prompt. Choice `i * n + sample` is that sample of request `i`. */
  readonly requests: readonly GenerationRequest[];
  readonly stopStrings: readonly string[];
  readonly keepStop: boolean;
  readonly showControlTokens: boolean;
  readonly shape: ReplyShape;
  readonly hasGrammar: boolean;
  readonly schemas?: ReplySchemas | undefined;
  /** Whether updates have `contentLogprobs`. */
  readonly hasContentLogprobs?: boolean;
  /** Tokens to an update; the first and the last go out at once. */
  readonly interval: number;
}

export interface Ending {
  readonly reason: 'stop' | 'length';
  /** The stop string or token that ended the choice; null for the main EOS, and for `length`. */
  readonly stop: string | number | null;
  /** It was not one of the model's end tokens that ended the choice. */
  readonly isCut: boolean;
  /** The model chose to stop, with at least one call and none left open. */
  readonly calledTools: boolean;
}

export interface PromptInfo {
  /** Among the job's requests. */
  readonly index: number;
  readonly tokens: readonly number[];
  /** For tokens 1 and on. */
  readonly logprobs?: Iterable<TokenLogprobs> | undefined;
}

/** What one choice gained. */
export interface Update {
  readonly choice: number;
  /** On a choice's first update. */
  readonly prompt?: PromptInfo | undefined;
  readonly tokens: number[];
  readonly logprobs: LogprobList;
  readonly parts: Part[];
  /** Of the tokens that spell the content among the parts. Text that was held back brings its logprobs late. */
  readonly contentLogprobs: LogprobList;
  /** On its last. */
  ending?: Ending | undefined;
}

export interface Usage {
  promptTokens: number;
  cachedTokens: number;
  outputTokens: number;
  reasoningTokens: number;
}

export function textOf(parts: readonly Part[], type: 'content' | 'reasoning'): string {
  return parts.map((part) => (part.type === type ? part.text : '')).join('');
}
