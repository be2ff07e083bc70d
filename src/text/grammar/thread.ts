// The entry of a grammar thread. It answers each call but `close`, in order.
import { type MessagePort, parentPort, workerData } from 'node:worker_threads';
import { UserError } from '../../errors.js';
import { Vocabulary, type VocabularyData } from '../vocabulary.js';
import { type Mask, Matchers, type Step } from './matchers.js';

/** With `grammar`, as JSON, the matcher is opened first. */
export interface MatchCall {
  readonly id: number;
  readonly grammar?: string | undefined;
  readonly steps: readonly Step[];
  /** Asks for the masks after these, in place of the one after the steps. */
  readonly drafts?: readonly number[] | undefined;
}
export type GrammarMessage = MatchCall | { readonly close: number };
export type MatchResult = { readonly masks: readonly Mask[] } | { readonly refusal: string };

const port = parentPort as MessagePort;
const matchers = new Matchers(new Vocabulary(workerData as VocabularyData));

async function handle(message: GrammarMessage): Promise<void> {
  if ('close' in message) return matchers.close(message.close);
  try {
    if (message.grammar !== undefined) await matchers.open(message.id, message.grammar);
    const mask = await matchers.advance(message.id, message.steps);
    const masks = message.drafts ? await matchers.lookAhead(message.id, mask, message.drafts) : [mask];
    port.postMessage(
      { masks } satisfies MatchResult,
      masks.flatMap((each) => (each ? (each.buffer as ArrayBuffer) : [])),
    );
  } catch (error) {
    // Anything else has spoiled the WebAssembly instance, and ends the thread.
    if (!(error instanceof UserError)) throw error;
    port.postMessage({ refusal: error.message } satisfies MatchResult);
  }
}

let queue: Promise<void> = Promise.resolve();
port.on('message', (message: GrammarMessage) => {
  queue = queue.then(() => handle(message));
});
