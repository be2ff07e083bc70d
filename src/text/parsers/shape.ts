import type { PropertyTypes } from '../json/schema.js';
import type { ThinkingState } from '../thinking.js';
import type { ToolFormatName } from './formats.js';

export interface CallShape {
  readonly format: ToolFormatName;
  /** By the tools that may be called. */
  readonly types: ReadonlyMap<string, PropertyTypes>;
  /** False drops every call after the first. */
  readonly several: boolean;
  /** The answer is calls or text, and text that only mentions a marker stays text. */
  readonly isExclusive?: boolean;
  /** A grammar sees to it that no call lacks a tag. */
  readonly areWellFormed?: boolean;
}

/** What a reply may hold. */
export interface ReplyShape {
  readonly thinking: ThinkingState;
  /** The most tokens of reasoning, after which its end is forced. */
  readonly budget?: number | undefined;
  /** A grammar binds the answer's first token, so where the reasoning ends cannot wait for later text. */
  readonly isBound?: boolean | undefined;
  /** Absent: the reply holds no calls. */
  readonly calls?: CallShape | undefined;
}

export const PLAIN_TEXT: ReplyShape = { thinking: 'closed' };
