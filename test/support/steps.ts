// Steps and their results as plain objects.
import { StepHeader, StepPage, StepRow } from '../../src/channel/layout.js';
import { ResultReader } from '../../src/channel/result-reader.js';
import { defaultOutput, type OutputSettings, StepWriter, stepWordsFor } from '../../src/channel/step-writer.js';

export { LAST_SAMPLED, OutputStatus, resultWordsOf, SAMPLE } from '../../src/channel/layout.js';
export { encodeBans, encodeLogitBias, encodeMask } from '../../src/channel/step-writer.js';

export interface StepDescription {
  readonly rows: readonly { readonly token: number; readonly position: number; readonly sequence: number }[];
  readonly pages?: readonly { readonly sequence: number; readonly index: number; readonly page: number }[];
  /** Greedy, with nothing to report, where a field is absent. */
  readonly outputs?: readonly ({ readonly row: number } & Partial<OutputSettings>)[];
}

export interface Entry {
  readonly token: number;
  readonly value: number;
}

export interface DecodedOutput {
  readonly token: number;
  readonly logprob: number;
  readonly rank: number;
  readonly status: number;
  /** Best first, ties to the lowest id. */
  readonly top: readonly Entry[];
  readonly logprobTokens: readonly Entry[];
}

export function encodeStep({ rows, pages = [], outputs = [] }: StepDescription): Int32Array {
  const filled = outputs.map((output) => ({ ...defaultOutput(), ...output }));
  const stepWords = filled.reduce(
    (words, output) => words + stepWordsFor(output),
    StepHeader.size + rows.length * StepRow.size + pages.length * StepPage.size,
  );
  const writer = new StepWriter({ rows: rows.length, outputs: outputs.length, stepWords, resultWords: 2 ** 30 });
  for (const { token, position, sequence } of rows) writer.addRow(token, position, sequence);
  for (const { sequence, index, page } of pages) writer.addPage(sequence, index, page);
  for (const output of filled) writer.addOutput(output.row, output);
  const step = new Int32Array(stepWords);
  writer.finish(step);
  return step;
}

export function decodeResults(step: Int32Array, results: Int32Array): DecodedOutput[] {
  const reader = new ResultReader(step, results);
  return Array.from({ length: reader.outputCount }, (_, output) => {
    const topCount = reader.topCount(output);
    const entries = Array.from({ length: topCount + reader.logprobTokenCount(output) }, (_, entry) => ({
      token: reader.entryToken(output, entry),
      value: reader.entryValue(output, entry),
    }));
    return {
      token: reader.token(output),
      logprob: reader.logprob(output),
      rank: reader.rank(output),
      status: reader.status(output),
      top: entries.slice(0, topCount).sort((a, b) => b.value - a.value || a.token - b.token),
      logprobTokens: entries.slice(topCount),
    };
  });
}
