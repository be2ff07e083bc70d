import type { JsonObject } from '../json/spelling.js';
import type { ToolDefinition } from '../parsers/types.js';

export interface ToolCall {
  readonly id: string;
  readonly name: string;
  /** JSON, unless the call was cut off or the client kept a broken one. */
  readonly arguments: string;
}

export interface Message {
  readonly role: 'system' | 'user' | 'assistant' | 'tool';
  /** The text parts. */
  readonly content: readonly string[];
  readonly name?: string | undefined;
  readonly reasoning?: string | undefined;
  readonly calls?: readonly ToolCall[] | undefined;
  /** The call that a tool message answers. */
  readonly callId?: string | undefined;
}

/** What every chat protocol is translated into. */
export interface Conversation {
  readonly messages: readonly Message[];
  /** Templates print these whole, so they keep any other keys that the client sent. */
  readonly tools: readonly ToolDefinition[];
  /** `reply` opens a new turn, `continue` leaves the last message open, and `none` does neither. */
  readonly ending: 'reply' | 'continue' | 'none';
  readonly variables: JsonObject;
}
