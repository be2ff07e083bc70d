import { OutputStatus, SAMPLE } from '../../channel/layout.js';
import { ResultReader } from '../../channel/result-reader.js';
import { indices, joined, largest, logSoftmax, splitRows, topK } from '../formulas.js';
import { OUTPUTS, STEP_WORDS } from '../smoke-data.js';
import { SINGLE } from '../tolerance.js';
import type { Expected, OpCheck, SmokeCase } from '../types.js';

const TOKENS_A_RANK = 32;

export const sample: OpCheck<'sample'> = {
  over: () => 'outputs',
  gathers: (op) => op.logits,

  cases(op) {
    const build: SmokeCase['build'] = (data) => {
      const shares = data.shares(OUTPUTS * TOKENS_A_RANK, 2).map((share) => splitRows(share, TOKENS_A_RANK));
      const width = shares.length * TOKENS_A_RANK;
      const rows = indices(OUTPUTS).flatMap((output) => shares.map((share) => share[output] as Float32Array));
      return data.like(op, {
        logits: data.holding('f32', width, joined(rows)),
        firstToken: indices(data.ranks / shares.length + 1).map((rank) => rank * width),
        mode: 'raw_logprobs',
        lastSampled: data.output('i32', 2, 1),
        results: data.output('i32', STEP_WORDS, 1),
      });
    };
    return [{ build }];
  },

  // For outputs that are greedy or prompt logprobs, in raw mode. Top tokens come in any order, so they are sorted by id.
  reference({ step, results }, context) {
    const read = (): ResultReader => new ResultReader(context.ints(step), context.ints(results));
    const decode = (output: number): number[] => {
      const reader = read();
      const top = indices(reader.topCount(output)).map((at) => [
        reader.entryToken(output, at),
        reader.entryValue(output, at),
      ]);
      top.sort(([a = 0], [b = 0]) => a - b);
      return [reader.status(output), reader.token(output), reader.logprob(output), ...top.flat()];
    };
    const expected = (output: number): Expected => {
      const logits = [...joined(context.setup.gathered(output))];
      const [logprobs, target] = [logSoftmax(logits), read().target(output)];
      const top = topK(logits, read().topCount(output)).sort((a, b) => a - b);
      const tokens = [target === SAMPLE ? logits.indexOf(largest(logits)) : target, ...top];
      const error = SINGLE * (1 + largest(logits.map(Math.abs)));
      const values = [OutputStatus.ok, ...tokens.flatMap((token) => [token, logprobs[token] as number])];
      return { values, allowed: () => [0, ...tokens.flatMap(() => [0, error])] };
    };
    return [{ what: 'the status, then each token and its logprob', buffer: results, decode, expected }];
  },
};
