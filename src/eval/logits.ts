// Runs a chunk of text on the ranks, with no scheduler between, and reads whole rows of logits back.
import { defaultOutput, StepWriter } from '../channel/step-writer.js';
import { indices } from '../checks/formulas.js';
import type { RemoteRanks } from '../doctor/remote-ranks.js';

/** Bounds the memory: so many rows of a 155,000-token vocabulary are 80 MB. */
const MAX_OUTPUTS = 128;

/** Yields the logits at each position from `first` on, in an array that the next overwrites. */
export async function* logitsOf(ranks: RemoteRanks, tokens: Int32Array, first: number): AsyncGenerator<Float32Array> {
  const { limits, vocabularySize } = ranks.plan;
  const writer = new StepWriter(limits);
  const [words, row] = [new Int32Array(limits.stepWords), new Float32Array(vocabularySize)];
  const pagesTo = (end: number): number[] => indices(Math.ceil(end / limits.pageSize));
  for (let start = 0, end = 0; start < tokens.length; start = end) {
    const isScored = start >= first;
    end = isScored
      ? Math.min(tokens.length, start + Math.min(limits.outputs, MAX_OUTPUTS))
      : Math.min(first, start + limits.rows);
    for (let position = start; position < end; position++) {
      const at = writer.addRow(tokens[position] as number, position, 0);
      if (isScored) writer.addOutput(at, defaultOutput());
    }
    for (const page of pagesTo(end).slice(Math.ceil(start / limits.pageSize))) writer.addPage(0, page, page);
    if (limits.dcp > 1 && !isScored) writer.gather(pagesTo(end), 0);
    const count = isScored ? end - start : 0;
    const parts = await ranks.all('logitsOfStep', words.slice(0, writer.finish(words)), count);
    for (let output = 0; output < count; output++) {
      let filled = 0;
      for (const part of parts) {
        const width = part.length / count;
        row.set(part.subarray(output * width, (output + 1) * width), filled);
        filled += width;
      }
      yield row;
    }
  }
}
