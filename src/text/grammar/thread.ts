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
}

/** With `lark`, the matcher is opened first. */
export interface MatchCall {
  readonly id: number;
  readonly lark?: string | undefined;
  readonly steps: readonly Step[];
  /** Asks for the masks after these, in place of the one after the steps. */
  readonly drafts?: readonly number[] | undefined;
}
type NumberedCall = MatchCall & { readonly call: number };
export type GrammarMessage = NumberedCall | { readonly close: number };
export type MatchResult = { readonly masks: readonly Mask[] } | { readonly refusal: string };
export type MatchReply = MatchResult & { readonly call: number };

const port = parentPort as MessagePort;
const { vocabulary, memoryMebibytes, current } = workerData as ThreadSettings;
const matchers = new Matchers(new Vocabulary(vocabulary));
const queue = new FairQueue<NumberedCall>();
/** The samples of one grammar share its part of the thread's time. */
const groups = new Map<string, { readonly lark: string; members: number }>();
const groupsById = new Map<number, { readonly lark: string; members: number }>();

function receive(message: GrammarMessage): void {
  if ('close' in message) {
    const group = groupsById.get(message.close);
    if (group && --group.members === 0) groups.delete(group.lark);
    groupsById.delete(message.close);
    matchers.close(message.close);
    return;
  }
  const { id, lark } = message;
  if (lark !== undefined) {
    const group = groups.get(lark) ?? { lark, members: 0 };
    group.members++;
    groups.set(lark, group);
    groupsById.set(id, group);
  }
  queue.push(groupsById.get(id) ?? message, message);
}

function resultOf({ id, lark, steps, drafts }: MatchCall): MatchResult {
  if (!groupsById.has(id)) return { masks: [] };
  try {
    if (lark !== undefined) matchers.open(id, lark);
    matchers.advance(id, steps);
    return { masks: drafts ? matchers.lookAhead(id, drafts) : [matchers.mask(id)] };
  } catch (error) {
    // Anything else has spoiled the WebAssembly instance, and ends the thread.
    if (!(error instanceof UserError)) throw error;
    return { refusal: error.message };
  }
}

function perform(message: NumberedCall): number {
  const started = performance.now();
  Atomics.store(current, 0, message.call);
  const before = matchers.memoryBytes;
  const result = resultOf(message);
  const share = matchers.memoryBytes / (memoryMebibytes * 2 ** 20);
  // Only ending the thread gives its memory back.
  if (share > 1) throw new Error(`it passes the limit of ${memoryMebibytes} MiB`);
  if (share > 0.5 && matchers.memoryBytes > before) matchers.shed();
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
