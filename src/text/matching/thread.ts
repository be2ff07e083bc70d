// The entry of a thread of matchers. It answers each call, and those of one matcher in order.
import { type MessagePort, parentPort, receiveMessageOnPort, workerData } from 'node:worker_threads';
import { UserError } from '../../errors.js';
import { Vocabulary, type VocabularyData } from '../vocabulary.js';
import { FairQueue } from './fair-queue.js';
import type { Mask } from './mask.js';
import { Matchers, type Step } from './matchers.js';

export interface ThreadSettings {
  readonly vocabulary: VocabularyData;
  readonly memoryMebibytes: number;
  /** Holds the number of the call being worked on, or 0, so that the pool knows which one broke the thread. */
  readonly current: Int32Array;
  /** Holds 1 once the vocabulary is set up. */
  readonly ready: Int32Array;
}

export interface MatchCall {
  readonly id: number;
  readonly steps: readonly Step[];
  /** Asks for the masks after these, in place of the one after the steps. */
  readonly drafts?: readonly number[] | undefined;
}
type NumberedCall = MatchCall & { readonly call: number };
/** `grammar` is Lark, or the id of an open matcher that has the same. */
type Opening = { readonly open: number; readonly grammar: string | number };
export type GrammarMessage = Opening | NumberedCall | { readonly close: number };
export type MatchResult =
  { readonly masks: readonly Mask[] } | { readonly refusal: string } | { readonly fault: Error };
export type MatchReply = MatchResult & { readonly call: number };

const port = parentPort as MessagePort;
const { vocabulary, memoryMebibytes, current, ready } = workerData as ThreadSettings;
const matchers = new Matchers(new Vocabulary(vocabulary), memoryMebibytes);
Atomics.store(ready, 0, 1);
const queue = new FairQueue<NumberedCall>();
/** The samples of one grammar share its part of the thread's time. */
const groups = new Map<number, { readonly lark: string }>();

function receive(message: GrammarMessage): void {
  if ('open' in message) {
    const { open, grammar } = message;
    const group = typeof grammar === 'string' ? { lark: grammar } : (groups.get(grammar) as { lark: string });
    groups.set(open, group);
    matchers.open(open, group.lark);
  } else if ('close' in message) {
    groups.delete(message.close);
    matchers.close(message.close);
  } else queue.push(groups.get(message.id) ?? message, message);
}

function resultOf({ id, steps, drafts }: MatchCall): MatchResult {
  if (!groups.has(id)) return { masks: [] };
  try {
    matchers.advance(id, steps);
    return { masks: drafts ? matchers.lookAhead(id, drafts) : [matchers.mask(id)] };
  } catch (error) {
    // Anything else has corrupted the WebAssembly instance, and ends the thread.
    if (!(error instanceof UserError)) throw error;
    return { refusal: error.message };
  }
}

function perform(message: NumberedCall): number {
  const started = performance.now();
  Atomics.store(current, 0, message.call);
  const before = matchers.memoryBytes;
  const result = resultOf(message);
  if (matchers.memoryBytes > Math.max(before, (memoryMebibytes * 2 ** 20) / 2)) matchers.shed();
  Atomics.store(current, 0, 0);
  const buffers = 'masks' in result ? result.masks.flatMap((mask) => (mask ? (mask.buffer as ArrayBuffer) : [])) : [];
  port.postMessage({ ...result, call: message.call } satisfies MatchReply, buffers);
  return performance.now() - started;
}

port.on('message', (first: GrammarMessage) => {
  receive(first);
  do for (let next = receiveMessageOnPort(port); next; next = receiveMessageOnPort(port)) receive(next.message);
  while (queue.serve(perform));
});
