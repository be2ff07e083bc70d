import type { Static, TSchema } from 'typebox/type';
import type { Vocabulary } from '../text/vocabulary.js';
import type { Failure } from './errors.js';
import type { Completion } from './generation/completion.js';
import type { Job } from './generation/job.js';
import { jsonPieces } from './json-pieces.js';
import type { ServingSettings } from './settings.js';
import type { ModelSizes, TextContext } from './text-context.js';

/** What it takes to answer one request. */
export interface Exchange extends ModelSizes {
  readonly settings: ServingSettings;
  readonly vocabulary: Vocabulary;
  readonly requestId: string;
  /** Queues the job, which is cancelled if the client leaves. A reply that `isKept` is held whole until its end. */
  start(job: Job, isKept: boolean): Completion;
}

/** Text that is made only as fast as the client reads it. */
export type Pieces = string | Iterable<string>;

/** Server-sent events, each already framed. */
export interface EventStream {
  readonly events: AsyncIterable<Pieces>;
  /** Ends a stream that broke after its headers. */
  failure(failure: Failure): Pieces;
  /** What keeps a client waiting that takes no notice of comment lines. */
  heartbeat?(): Pieces;
}

/** A JSON body, or a stream. */
export type Answer = { readonly json: Pieces } | EventStream;

/**
 * A POST route in two halves. `prepare` does all the work that grows with the request, perhaps on another thread, so its
 * plan is plain data. `respond` runs on the event loop.
 */
export interface Endpoint<Schema extends TSchema = TSchema, Plan = unknown> {
  readonly path: string;
  readonly summary: string;
  readonly body: Schema;
  prepare(body: Static<Schema>, context: TextContext): Promise<Plan>;
  respond(plan: Plan, exchange: Exchange): Promise<Answer>;
  /** OpenAI's shape by default. */
  errorBody?(failure: Failure): object;
}

/** For an endpoint whose plan is already the whole answer. */
export const respondWithPlan = async (json: string): Promise<Answer> => ({ json });

export const dataEvent = (data: unknown): string => `data: ${JSON.stringify(data)}\n\n`;
export const namedEvent = (type: string, fields: object): string => `event: ${type}\n${dataEvent({ type, ...fields })}`;

/** For data that may be large, or lazy. */
export function* eventPieces(data: object, type?: string): Generator<string> {
  yield type ? `event: ${type}\ndata: ` : 'data: ';
  yield* jsonPieces(data);
  yield '\n\n';
}

export const nowInSeconds = (): number => Math.floor(Date.now() / 1000);
