// A doctor's worker: a real rank that answers calls in place of running the scheduler's steps.
import { messageOf } from '../../errors.js';
import { joinServer } from '../../worker/run.js';
import { OpenRank } from './open-rank.js';

export interface Call {
  readonly method: keyof OpenRank;
  readonly args: readonly unknown[];
}

export type Reply = { readonly value: unknown } | { readonly error: string };

const rank = new OpenRank(joinServer());

function answer({ method, args }: Call): Reply {
  try {
    return { value: Reflect.apply(rank[method], rank, args) };
  } catch (error) {
    return { error: messageOf(error) };
  }
}

process.on('message', (call) => process.send?.(answer(call as Call)));
