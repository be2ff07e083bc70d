// From a position's logits to what is kept of them, and to how far two models' predictions lie apart.

/** Rarer tokens are kept only as their sum. It is the cut that llama.cpp takes. */
const MIN_LOGPROB = -16;

export interface Prediction {
  /** Of the text's next token. */
  readonly logprob: number;
  /** The tokens above the cut, the best first and the others in any order, and their logprobs. */
  readonly tokens: Int32Array;
  readonly logprobs: Float32Array;
}

/** In place. Gives the best token, or -1 if the logits are not finite. */
export function logSoftmax(values: Float32Array): number {
  let best = 0;
  for (let token = 1; token < values.length; token++)
    if ((values[token] as number) > (values[best] as number)) best = token;
  const most = values[best] as number;
  let sum = 0;
  for (let token = 0; token < values.length; token++) sum += Math.exp((values[token] as number) - most);
  const shift = most + Math.log(sum);
  for (let token = 0; token < values.length; token++) (values[token] as number) -= shift;
  return Number.isFinite(shift) ? best : -1;
}

export function predictionOf(all: Float32Array, best: number, next: number): Prediction {
  const kept = [best];
  for (let token = 0; token < all.length; token++)
    if ((all[token] as number) > MIN_LOGPROB && token !== best) kept.push(token);
  const logprobs = new Float32Array(kept.map((token) => all[token] as number));
  return { logprob: all[next] as number, tokens: new Int32Array(kept), logprobs };
}

/** KL(base || ours) in nats, with the tokens below the base's cut as one outcome. */
export function divergence({ tokens, logprobs }: Prediction, ours: Float32Array): number {
  let [sum, baseRest, ourRest] = [0, 1, 1];
  for (let at = 0; at < tokens.length; at++) {
    const [base, own] = [logprobs[at] as number, ours[tokens[at] as number] as number];
    const share = Math.exp(base);
    sum += share * (base - own);
    baseRest -= share;
    ourRest -= Math.exp(own);
  }
  // Below this, what is left of either sum is float32's rounding.
  const least = Math.exp(MIN_LOGPROB);
  return Math.max(0, sum + (baseRest > least ? baseRest * Math.log(baseRest / Math.max(ourRest, least)) : 0));
}
