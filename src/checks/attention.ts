// Softmax attention, for the checks of MLA and GQA.
import type { CheckContext } from './context.js';
import { softmax, sum } from './formulas.js';
import { dotProduct, HALF } from './tolerance.js';
import type { Expected } from './types.js';

/** Heads are sampled so that a row's reference reads about this many keys. */
const KEYS_READ = 2048;

/** One row. `cached` gives a head's key and value in a slot, and only the first `width` of a value count. */
export function attention(
  context: CheckContext,
  { queries, slots, scale, width }: { queries: Float32Array[]; slots: number[]; scale: number; width: number },
  cached: (head: number, slot: number, part: 'key' | 'value') => Float32Array,
): Expected {
  const values = new Float32Array(queries.length * width);
  const allowed = values.map(() => Number.POSITIVE_INFINITY);
  for (const head of context.setup.sample(queries.length, Math.ceil(KEYS_READ / slots.length))) {
    // The keys are exact as they are read, so each query value's own rounding is all that counts.
    const keys = slots.map((slot) => cached(head, slot, 'key'));
    const scores = keys.map((key) => dotProduct(queries[head] as Float32Array, key, key));
    const [output, squares] = [new Float64Array(width), new Float64Array(width)];
    let totalVariance = 1;
    for (const [index, probability] of softmax(scores.map(({ value }) => scale * value)).entries()) {
      // A score's error scales its key's probability, which is itself rounded before it multiplies the value.
      const variance = probability * probability * (1 + (scale * (scores[index]?.spread as number)) ** 2);
      const value = cached(head, slots[index] as number, 'value');
      totalVariance += variance;
      for (let i = 0; i < width; i++) {
        (output[i] as number) += probability * (value[i] as number);
        (squares[i] as number) += variance * (value[i] as number) ** 2;
      }
    }
    // A probability too small for float16 is dropped, which shows where the leading keys hold almost nothing.
    const floor = sum(squares) / width / 256;
    const errors = output.map(
      (value, i) => HALF * Math.sqrt((squares[i] as number) + totalVariance * value * value + floor),
    );
    values.set(output, head * width);
    allowed.set(errors, head * width);
  }
  return { values, allowed: () => allowed };
}
