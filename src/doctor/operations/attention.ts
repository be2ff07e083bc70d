// The cache, the indexer and attention. All ranks hold the same caches, so those are read from one.
import type { Attend, SelectKeys, StoreKeys } from '../../addon/ops.js';
import type { DeviceBuffer } from '../../addon/types.js';
import type { MlaSpec } from '../../model/layers/mla.js';
import { splitRows } from '../plain/file.js';
import { anglesAt, indexerPairing, joined, layerNorm, rmsNorm, rope, softmax } from '../plain/formulas.js';
import { type Estimate, HALF, product } from '../tolerance.js';
import type { Check, Site } from './site.js';

/** Heads are sampled so that a row's reference on one rank reads about this many keys. */
export const KEYS_READ = 2048;

export const checkStoreKeys: Check<StoreKeys> = async (site) => {
  await site.run();
  const { at, config, first } = site;
  const { model, script } = site.context;
  const { kvLoraRank: latent } = site.spec.attention as MlaSpec;
  const slotsOf = (rows: readonly number[]): number[] => rows.map((row) => script.slotOf(site.positionOf(row)));
  const check = async (
    what: string,
    norm: string,
    input: DeviceBuffer,
    outputOf: (op: StoreKeys) => DeviceBuffer | undefined,
    formula: (values: Float32Array, weight: Float32Array, angles: Float32Array) => Float32Array,
    placesOf: (rows: readonly number[]) => readonly number[] = slotsOf,
  ): Promise<void> => {
    const subject = { what, tensor: `${at}${norm}.weight` };
    const weight = model.vector(subject.tensor);
    const expected = (await site.read(first.rank, input)).map((values, index) =>
      formula(values, weight, anglesAt(config, site.positionOf(site.rows[index] as number))),
    );
    await site.each(({ rank, op }) =>
      site.expectStored({ ...subject, rank }, outputOf(op) as DeviceBuffer, expected, placesOf(site.rows)),
    );
    await site.survey(subject, outputOf, { replicated: true, rows: placesOf(site.everyRow) });
  };

  const { input, query, index } = first.op;
  const latentKey = (values: Float32Array, weight: Float32Array, angles: Float32Array): Float32Array =>
    joined([
      rmsNorm(values.subarray(0, latent), weight, config.epsilon),
      rope(values.slice(latent), angles, 'adjacent'),
    ]);
  await check('the cached latent', 'attn_kv_a_norm', input, (op) => op.cache, latentKey);
  if (query) {
    const normed = (values: Float32Array, weight: Float32Array): Float32Array =>
      rmsNorm(values, weight, config.epsilon);
    await check(
      'the normalized query',
      'attn_q_a_norm',
      query.input,
      (op) => op.query?.output,
      normed,
      (rows) => rows,
    );
  }
  if (index) {
    const bias = model.vector(`${at}indexer.k_norm.bias`);
    const indexKey = (values: Float32Array, weight: Float32Array, angles: Float32Array): Float32Array =>
      rope(layerNorm(values, weight, bias), angles, indexerPairing(config));
    await check("the indexer's cached key", 'indexer.k_norm', index.input, (op) => op.index?.cache, indexKey);
  }
};

/** The keys are exact as they are read, so each query value's own rounding is all that counts. */
const score = (query: Float32Array, key: Float32Array): Estimate => product(query, key, key);

function indexScore(queries: readonly Float32Array[], headWeights: Float32Array, key: Float32Array): Estimate {
  let value = 0;
  let squares = 0;
  for (const [head, query] of queries.entries()) {
    const weight = headWeights[head] as number;
    const dot = score(query, key);
    value += weight * Math.max(0, dot.value);
    squares += (weight * dot.spread) ** 2;
  }
  return { value, spread: Math.sqrt(squares) };
}

/** A key may be on either side of the cut if rounding could have put it there. */
function checkSelection(
  site: Site<SelectKeys>,
  rank: number,
  row: number,
  chosen: Int32Array,
  scores: ReadonlyMap<number, Estimate>,
): void {
  const subject = { rank, what: 'the score of the worst selected key' };
  const selected = new Set(chosen);
  const topK = site.spec.indexer?.topK;
  if (selected.size !== topK || chosen.some((slot) => !scores.has(slot))) {
    site.complain(subject, `the selection of row ${row} is not ${topK} distinct keys of its own past`);
    return;
  }
  const side = (inside: boolean): Estimate[] =>
    [...scores].flatMap(([slot, estimate]) => (selected.has(slot) === inside ? estimate : []));
  const edge = ({ value, spread }: Estimate, sign: number): number => value + sign * HALF * spread;
  const worstIn = side(true).reduce((a, b) => (edge(b, 1) < edge(a, 1) ? b : a));
  const bestOut = side(false).reduce((a, b) => (edge(b, -1) > edge(a, -1) ? b : a));
  const cut = { value: Math.max(worstIn.value, bestOut.value), spread: worstIn.spread + bestOut.spread };
  site.expect(subject, [row, 0], worstIn.value, cut, HALF);
}

const selects = (site: Pick<Site, 'spec' | 'positionOf'>, row: number): boolean =>
  site.positionOf(row) >= (site.spec.indexer?.topK ?? Number.POSITIVE_INFINITY);

export const checkSelectKeys: Check<SelectKeys> = async (site) => {
  await site.run();
  const { config, first, context } = site;
  const rows = site.rows.filter((row) => selects(site, row));
  const cache = await site.readCache(first.rank, first.op.cache);
  const queries = await site.read(first.rank, first.op.queries, rows);
  const headWeights = await site.read(first.rank, first.op.headWeights, rows);
  const selections = await site.each(({ rank, op }) => site.readInts(rank, op.selection, rows));
  for (const [index, row] of rows.entries()) {
    const position = site.positionOf(row);
    const heads = splitRows(queries[index] as Float32Array, first.op.cache.width).map((query) =>
      rope(query, anglesAt(config, position), indexerPairing(config)),
    );
    const scoreOf = (slot: number): Estimate =>
      indexScore(heads, headWeights[index] as Float32Array, cache[slot] as Float32Array);
    const scores = new Map(context.script.slotsOf(0, position + 1).map((slot) => [slot, scoreOf(slot)]));
    for (const [place, { rank }] of site.shares.entries())
      checkSelection(site, rank, row, selections[place]?.[index] as Int32Array, scores);
  }
  const selecting = site.everyRow.filter((row) => selects(site, row));
  await site.survey({ what: 'the selection' }, (op) => op.selection, { replicated: true, rows: selecting });
  context.selection = { layer: site.layer as number, buffer: first.op.selection, rank: first.rank };
};

/** A score's error scales its key's share, and that share is itself rounded before it multiplies the key. */
export function attention(
  query: Float32Array,
  keys: readonly Float32Array[],
  scale: number,
  latent: number,
  held: readonly Float32Array[] = keys,
): Estimate[] {
  const scores = keys.map((key) => score(query, key));
  const shares = softmax(scores.map(({ value }) => scale * value));
  const [values, squares] = [new Float64Array(latent), new Float64Array(latent)];
  let doubts = 1;
  for (const [index, key] of held.entries()) {
    const share = shares[index] as number;
    const doubt = share * share * (1 + (scale * (scores[index] as Estimate).spread) ** 2);
    doubts += doubt;
    for (let i = 0; i < latent; i++) {
      const value = key[i] as number;
      values[i] = (values[i] as number) + share * value;
      squares[i] = (squares[i] as number) + doubt * value * value;
    }
  }
  // A share too small for float16 is dropped, which shows where the leading keys hold almost nothing.
  const floor = squares.reduce((total, square) => total + square) / latent / 256;
  return Array.from(values, (value, i) => ({
    value,
    spread: Math.sqrt((squares[i] as number) + doubts * value * value + floor),
  }));
}

/** The slots that each sampled row should attend to, if the layer has the selection that it needs. */
async function attendedSlots(site: Site<Attend>): Promise<number[][] | undefined> {
  const { selection, script } = site.context;
  const dense = (row: number): number[] => script.slotsOf(0, site.positionOf(row) + 1);
  if (!site.rows.some((row) => selects(site, row))) return site.rows.map(dense);
  const selecting = site.config.layers.findLastIndex(
    ({ indexer }, layer) => layer <= (site.layer as number) && indexer?.selection === 'own',
  );
  if (!selection || selection.layer !== selecting) return undefined;
  const chosen = await site.readInts(selection.rank, selection.buffer);
  return site.rows.map((row, index) => (selects(site, row) ? [...(chosen[index] as Int32Array)] : dense(row)));
}

export const checkAttend: Check<Attend> = async (site) => {
  await site.run();
  const { config, first } = site;
  const { kvLoraRank: latent, qkRopeDim: rotary, scale } = site.spec.attention as MlaSpec;
  const subject = { what: 'the output of attention' };
  const slots = await attendedSlots(site);
  if (!slots) {
    const why = `past ${site.spec.indexer?.topK} tokens, attention without it is another model`;
    return site.complain({ ...subject, rank: undefined }, `the indexer has selected no keys for this layer: ${why}`);
  }
  const cache = await site.readCache(first.rank, first.op.cache);
  await site.each(async ({ rank, op }) => {
    const heads = slots.map(({ length }) =>
      site.context.noise.sample(op.output.width / latent, Math.ceil(KEYS_READ / length)),
    );
    const ofRank = { ...subject, rank };
    const latents = await site.read(rank, op.latentQueries);
    const rotaries = await site.read(rank, op.rotaryQueries);
    const outputs = await site.read(rank, op.output);
    for (const [index, row] of site.rows.entries()) {
      const keys = (slots[index] as number[]).map((slot) => cache[slot] as Float32Array);
      for (const head of heads[index] as number[]) {
        const ofHead = (all: Float32Array[], width: number): Float32Array =>
          (all[index] as Float32Array).slice(head * width, (head + 1) * width);
        const turned = rope(ofHead(rotaries, rotary), anglesAt(config, site.positionOf(row)), 'adjacent');
        const query = joined([ofHead(latents, latent), turned]);
        const actual = ofHead(outputs, latent);
        for (const [i, due] of attention(query, keys, scale, latent).entries())
          site.expect(ofRank, [row, head * latent + i], actual[i] as number, due, HALF);
      }
    }
  });
  await site.survey(subject, (op) => op.output, { replicated: false });
};
