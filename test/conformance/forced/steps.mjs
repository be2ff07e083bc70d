// Finds a step's rows in the reference's sequences, and keeps sampling on those sequences.
import { readFileSync } from 'node:fs';
import { gunzipSync } from 'node:zlib';
import {
  asFloats,
  Carried,
  SAMPLE,
  StepDraft,
  StepHeader,
  StepOutput,
  TokenValue,
} from '../../../dist/channel/layout.js';

const ROW_WORDS = 4;

/** Far above any logit. What the server reports comes before such a bias. */
const WINNING_BIAS = 1e4;

/** By their first tokens, which differ. recipes/choices.py gives the form of `layers`. */
export function readSequences(name) {
  const read = (path) => readFileSync(new URL(`../${path}`, import.meta.url));
  const choices = JSON.parse(gunzipSync(read(`choices/${name}.json.gz`)));
  const { sequences } = JSON.parse(read(`expected/${name}.json`));
  return new Map(sequences.map(({ tokens }, index) => [tokens[0], { tokens, layers: choices[index] }]));
}

export function readRows(device, buffer, count, first = 0) {
  const values = new (buffer.format === 'i32' ? Int32Array : Float32Array)(count * buffer.width);
  device.read(buffer, values, first);
  return values;
}

/**
 * Runs `begin_step` early, which changes nothing, since only the device knows the tokens that earlier steps sampled.
 * A row `follows` the reference unless it is padding, past the end, or at or after a wrong draft.
 */
export function placeRows(device, { step: buffer, paging, tokenCache, shards }, beginAlone, step, sequences) {
  const count = step[StepHeader.rowCount];
  const words = new Int32Array(buffer.width);
  words.set(step.subarray(0, step[StepHeader.words]));
  device.write(buffer, words);
  device.run(beginAlone, { rows: count, outputs: 0, longest: step[StepHeader.longest] });
  const laidOut = readRows(device, paging.rows, count);
  const { pageSize } = paging;
  const list = step.subarray(step[StepHeader.gatherAt]).subarray(0, step[StepHeader.gatherCount]);
  const gathered = [...list].map((page, place) => [page, place]);
  const [places, whole] = [new Map(gathered), pageSize * (shards?.count ?? 1)];
  const inWorkspace = (slot) => places.get(Math.floor(slot / whole)) * whole + (slot % whole);
  const states = new Map();
  return Array.from({ length: count }, (_, index) => {
    const [token, position, sequence] = laidOut.subarray(index * ROW_WORDS);
    if (position < 0) return { position, follows: false };
    if (!states.has(sequence)) {
      const pages = readRows(device, paging.pageTable, 1, sequence);
      const [firstToken] = readRows(device, tokenCache, 1, pages[0] * pageSize);
      const slotOf = (at) => pages[Math.floor(at / pageSize)] * pageSize + (at % pageSize);
      states.set(sequence, { ...sequences.get(firstToken), sequence, slotOf, follows: true });
    }
    const state = states.get(sequence);
    state.follows &&= token === state.tokens[position];
    const isGathered = gathered.length > 0 && index >= step[StepHeader.gatheredFrom];
    return { ...state, position, slotOf: isGathered ? (at) => inWorkspace(state.slotOf(at)) : state.slotOf };
  });
}

const outputAt = (step, output) => step[StepHeader.outputsAt] + output * StepOutput.size;

/** The same step, in which each sample is the reference's next token. */
export function forceTokens(step, rows) {
  let end = step[StepHeader.words];
  const forced = new Int32Array(end + step[StepHeader.outputCount] * TokenValue.size);
  forced.set(step.subarray(0, end));
  for (let output = 0; output < step[StepHeader.outputCount]; output++) {
    const at = outputAt(step, output);
    const { follows, tokens, position } = rows[step[at + StepOutput.row]];
    if (step[at + StepOutput.target] !== SAMPLE || !follows || position + 1 === tokens.length) continue;
    forced[at + StepOutput.logitBiasCount] = 1;
    forced[at + StepOutput.logitBiasAt] = end;
    forced[end + TokenValue.token] = tokens[position + 1];
    asFloats(forced)[end + TokenValue.value] = WINNING_BIAS;
    end += TokenValue.size;
  }
  forced[StepHeader.words] = end;
  return forced;
}

/** Nothing could guess random tokens, so the drafts become the reference's, with a wrong one at every fifth position. */
export function forceDrafts(device, carried, step, rows, results) {
  const [count, passes] = [step[StepHeader.draftCount], step[StepHeader.draftPasses]];
  for (let draft = 0; draft < count; draft++) {
    const output = step[step[StepHeader.draftsAt] + draft * StepDraft.size + StepDraft.firstOutput];
    const { sequence, tokens } = rows[step[outputAt(step, output) + StepOutput.row]];
    const its = readRows(device, carried, 1, sequence);
    for (let pass = 0; pass < passes; pass++) {
      const position = its[Carried.position] + 1 + pass;
      const token = (tokens[position] ?? 0) ^ Number(position % 5 === 0);
      its[Carried.tokens + 1 + pass] = token;
      results[step[StepHeader.draftedAt] + pass * count + draft] = token;
    }
    its[Carried.count] = 1 + passes;
    device.write(carried, its, sequence);
  }
}
