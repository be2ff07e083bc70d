import type { Grammar, SchemaSource } from '../grammar/grammar.js';
import type { JsonType } from '../json/schema.js';
import type { JsonObject } from '../json/spelling.js';
import type { Reading, Scanner } from './scanner.js';

/** A piece of a reply. `arguments` and `callEnd` belong to the last `call`; a call that was cut off has no end. */
export type Part =
  | { readonly type: 'reasoning' | 'content' | 'arguments'; readonly text: string }
  | { readonly type: 'call'; readonly id: string; readonly name: string }
  | { readonly type: 'callEnd' };

export interface ToolDefinition {
  readonly name: string;
  readonly description?: string | undefined;
  readonly parameters?: JsonObject | undefined;
  readonly examples?: readonly JsonObject[] | undefined;
}

/** Receives one call as a format reads it. */
export interface CallWriter {
  open(name: string, id?: string): void;
  /** More of the arguments' JSON. */
  write(text: string): void;
  /** The JSON is complete. `isWhole` is false if the text ended inside a value. */
  close(isWhole: boolean): void;
  /** What the open call's tool declares for a parameter; none if it does not say. */
  typesOf(parameter: string): readonly JsonType[];
  isTool(name: string): boolean;
  /** The markers that end a call: its own first, and then those that follow where it lacks that. */
  readonly enders: readonly string[];
  /** A grammar has seen to it that no tag is missing. */
  readonly isWellFormed: boolean;
}

/** How one family of models writes tool calls. */
export interface ToolFormat {
  /** The spellings of the markers around a run of calls, the usual one first. */
  readonly section?: {
    readonly begin: readonly string[];
    readonly end: readonly string[];
    /** Each call has a section to itself. */
    readonly holdsOne?: boolean;
  };
  readonly callBegin: string;
  readonly callEnd: string;
  /** The other markers, which must reach the parser even where they are control tokens. */
  readonly innerMarkers: readonly string[];
  /** What the model writes between calls, and between them and the section's markers. */
  readonly gap: string;
  /** Reads from after `callBegin`. If it opens no call, `callBegin` was ordinary text. */
  readCall(scanner: Scanner, call: CallWriter): Reading<void>;
  /**
   * A call from after `callBegin`, whose first literal holds the name. `values` are its arguments: JSON as they are, or
   * keyed once they have a layout.
   */
  callGrammar(name: string, values: SchemaSource): Grammar;
  /** A sample call from after `callBegin`, for templates that do not teach the format themselves. */
  readonly example: string;
  /** Set where the model reads and writes call ids, and so must see only its own kind. */
  readonly ownIds?: { matches(id: string): boolean; make(name: string, index: number): string };
}
