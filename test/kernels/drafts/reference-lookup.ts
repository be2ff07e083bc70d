// Prompt lookup, the slow and obvious way.
import type { MatchLengths } from '../../../src/addon/ops.js';

/** `count` drafts, or as many times -1 less the length of a best match that is too short. */
export function referenceLookup(tokens: readonly number[], count: number, lengths: MatchLengths): number[] {
  let [follower, longest] = [0, 0];
  for (let after = 1; after < tokens.length; after++) {
    let length = 0;
    while (length < Math.min(after, lengths.maxNgram) && tokens[after - 1 - length] === tokens.at(-1 - length))
      length++;
    if (length >= longest) [follower, longest] = [after, length];
  }
  if (longest < lengths.minNgram) return Array(count).fill(-1 - longest);
  const extended = [...tokens];
  for (let draft = 0; draft < count; draft++) extended.push(extended[follower + draft] as number);
  return extended.slice(tokens.length);
}
