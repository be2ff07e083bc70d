// A model small enough to reason about, whose output depends on what the pages really hold. Like the real one it has
// a first layer that stores each token, and a second that stores something of the whole prefix as read from the first,
// or from its recurrent state.
import type { MatchLengths } from '../../src/addon/ops.js';
import {
  asFloats,
  Ban,
  CARRIED,
  LAST_SAMPLED,
  NO_MASK,
  OutputResult,
  OutputStatus,
  SAMPLE,
  StepDraft,
  StepHeader,
  StepOutput,
  StepPage,
  StepRow,
} from '../../src/channel/layout.js';
import { referenceLookup } from '../kernels/drafts/reference-lookup.js';
import type { FakeState } from './fake-state.js';

export const VOCABULARY = 48;

/** A context that holds this token gives logits that are not finite. It is never sampled. */
export const POISON = VOCABULARY - 1;

export function mix(hash: number, word: number): number {
  const product = Math.imul(hash ^ (word + 0x7f4a7c15), 0x9e3779b1);
  return (product ^ (product >>> 13)) | 0;
}

/** The hash that decides what follows `tokens`. */
export function contextHash(tokens: ArrayLike<number>, length = tokens.length): number {
  let prefix = 0;
  let context = 0;
  for (let position = 0; position < length; position++) {
    prefix = mix(prefix, tokens[position] as number);
    context = mix(context, prefix);
  }
  return context;
}

export function logprobOf(context: number, token: number): number {
  return -1 - (mix(context, token) & 1023) / 64;
}

/** The first allowed token from a place that the context and the seed decide. */
export function drawFrom(context: number, seed: number, allows: (token: number) => boolean): number | undefined {
  const start = mix(context, seed) >>> 0;
  for (let offset = 0; offset < POISON; offset++)
    if (allows((start + offset) % POISON)) return (start + offset) % POISON;
  return undefined;
}

export interface FakeRow {
  readonly token: number;
  readonly position: number;
  readonly sequence: number;
}

export function rowsOf(step: Int32Array): FakeRow[] {
  return Array.from({ length: step[StepHeader.rowCount] as number }, (_, row) => {
    const at = (step[StepHeader.rowsAt] as number) + row * StepRow.size;
    const [token, position, sequence] = step.subarray(at, at + StepRow.size);
    return { token, position, sequence } as FakeRow;
  });
}

export class FakeModel {
  private readonly tokens: Int32Array;
  private readonly prefixes: Int32Array;
  private readonly tables: number[][];
  private readonly lastSampled: number[] = [];
  private readonly carried: { position: number; tokens: number[] }[] = [];

  constructor(
    pages: number,
    private readonly pageSize: number,
    sequences: number,
    private readonly lookup?: MatchLengths,
    readonly state?: FakeState,
  ) {
    this.tokens = new Int32Array(pages * pageSize);
    this.prefixes = new Int32Array(pages * pageSize);
    this.tables = Array.from({ length: sequences }, () => []);
  }

  run(step: Int32Array): Int32Array {
    const word = (at: number): number => step[at] as number;
    for (let change = 0; change < word(StepHeader.pageCount); change++) {
      const at = word(StepHeader.pagesAt) + change * StepPage.size;
      (this.tables[word(at + StepPage.sequence)] as number[])[word(at + StepPage.index)] = word(at + StepPage.page);
    }
    const rows = rowsOf(step).map((row) => this.resolve(row));
    const live = rows.filter(({ position }) => position >= 0);
    this.checkGathered(step, rows);
    checkRows(live, word(StepHeader.longest));
    for (const { token, position, sequence } of live) this.tokens[this.slot(sequence, position)] = token;
    const hashes = this.state?.run(step, rows);
    for (const row of live)
      this.prefixes[this.slot(row.sequence, row.position)] = hashes?.get(row) ?? this.fold(this.tokens, row);

    const results = new Int32Array(word(StepHeader.resultWords));
    for (let output = 0; output < word(StepHeader.outputCount); output++) this.answer(step, rows, output, results);
    this.accept(step, rows, results);
    for (let draft = 0; draft < word(StepHeader.draftCount); draft++) this.draft(step, rows, draft, results);
    return results;
  }

  /** Views of the two caches' slots from `first` on. */
  slotsAt(first: number, count: number): Int32Array[] {
    return [this.tokens, this.prefixes].map((cache) => cache.subarray(first, first + count));
  }

  private checkGathered(step: Int32Array, rows: readonly FakeRow[]): void {
    const pages = step.subarray(step[StepHeader.gatherAt]).subarray(0, step[StepHeader.gatherCount]);
    if (pages.some((page, at) => page <= (pages[at - 1] ?? -1))) throw new Error('the gathered pages do not rise');
    for (const { sequence, position } of pages.length > 0 ? rows.slice(step[StepHeader.gatheredFrom]) : []) {
      const seen = this.tables[sequence]?.slice(0, Math.floor(position / this.pageSize) + 1);
      if (position < 0 || !seen?.every((page) => pages.includes(page)))
        throw new Error('a row sees a page that is not gathered');
    }
  }

  private resolve(row: FakeRow): FakeRow {
    if (row.token === LAST_SAMPLED) return { ...row, token: this.lastSampled[row.sequence] ?? -1 };
    if (row.token > CARRIED) return row;
    const place = CARRIED - row.token;
    const carried = this.carried[row.sequence];
    const token = carried?.tokens[place];
    if (carried && token === undefined && this.lookup) return { token: 0, position: -1, sequence: row.sequence };
    if (!carried || token === undefined) throw new Error('a row names a token that was not carried');
    if (carried.position + place > row.position) throw new Error('a carried row lies past its bound');
    return { token, position: carried.position + place, sequence: row.sequence };
  }

  private accept(step: Int32Array, rows: readonly FakeRow[], results: Int32Array): void {
    const sampling = new Set<number>();
    for (let output = 0; output < (step[StepHeader.outputCount] as number); output++) {
      const at = (step[StepHeader.outputsAt] as number) + output * StepOutput.size;
      if (step[at + StepOutput.target] !== SAMPLE) continue;
      const { token, position, sequence } = rows[step[at + StepOutput.row] as number] as FakeRow;
      const before = this.carried[sequence];
      if (sampling.has(sequence) && (before?.position !== position || before.tokens[0] !== token)) continue;
      sampling.add(sequence);
      this.carried[sequence] = { position: position + 1, tokens: [results[output * OutputResult.size] as number] };
    }
  }

  /** The block guesses as if nothing were masked or banned, and wrongly one time in four. It spoils the slots that it is lent. */
  private draft(step: Int32Array, rows: readonly FakeRow[], draft: number, results: Int32Array): void {
    const word = (at: number): number => step[at] as number;
    const field = (output: number, name: keyof typeof StepOutput): number =>
      word(word(StepHeader.outputsAt) + output * StepOutput.size + StepOutput[name]);
    const first = word(word(StepHeader.draftsAt) + draft * StepDraft.size + StepDraft.firstOutput);
    const { sequence } = rows[field(first, 'row')] as FakeRow;
    const carried = this.carried[sequence] as { position: number; tokens: number[] };
    const tokens = Array.from({ length: carried.position }, (_, at) => this.tokens[this.slot(sequence, at)] as number);
    const draftedAt = (pass: number): number => word(StepHeader.draftedAt) + pass * word(StepHeader.draftCount) + draft;
    if (this.lookup) {
      const found = referenceLookup([...tokens, ...carried.tokens], word(StepHeader.draftPasses), this.lookup);
      for (const [pass, token] of found.entries()) results[draftedAt(pass)] = token;
      carried.tokens.push(...found.filter((token) => token >= 0));
      return;
    }
    const seed = field(first, 'temperature') === 0 ? 0 : field(first, 'seedLow') ^ field(first, 'seedHigh');
    for (let pass = 0, token = carried.tokens[0] as number; pass < word(StepHeader.draftPasses); pass++) {
      if (tokens.length > word(StepHeader.longest)) throw new Error('a draft lies past the longest position');
      this.tokens[this.slot(sequence, tokens.length)] = POISON;
      tokens.push(token);
      const context = contextHash(tokens);
      token = drawFrom(context, mix(context, 1) % 4 === 0 ? seed + 1 : seed, () => true) as number;
      results[draftedAt(pass)] = token;
      carried.tokens.push(token);
      this.lastSampled[sequence] = token;
    }
  }

  private answer(step: Int32Array, rows: readonly FakeRow[], output: number, results: Int32Array): void {
    const at = (step[StepHeader.outputsAt] as number) + output * StepOutput.size;
    const field = (name: keyof typeof StepOutput): number => step[at + StepOutput[name]] as number;
    const row = rows[field('row')] as FakeRow;
    const context = this.fold(this.prefixes, row);
    const logitBias = Array.from({ length: field('logitBiasCount') }, (_, edit) => field('logitBiasAt') + 2 * edit);
    if (new Set(logitBias.map((edit) => step[edit])).size < logitBias.length)
      throw new Error('two logit biases name one token');
    const banned = this.bannedBy(step.subarray(field('bansAt')), field('banCount'), row, field('promptLength'));
    const allows = (token: number): boolean =>
      !banned.has(token) &&
      (field('maskAt') === NO_MASK || (((step[field('maskAt') + (token >> 5)] as number) >> token) & 1) === 1) &&
      !logitBias.some((edit) => step[edit] === token && asFloats(step)[edit + 1] === Number.NEGATIVE_INFINITY);
    const seed = field('temperature') === 0 ? 0 : field('seedLow') ^ field('seedHigh');
    const token = field('target') === SAMPLE ? drawFrom(context, seed, allows) : field('target');
    if (field('target') === SAMPLE) this.lastSampled[row.sequence] = token ?? 0;

    let status: number = token === undefined ? OutputStatus.allMasked : OutputStatus.ok;
    for (let position = 0; position <= row.position; position++)
      if (this.tokens[this.slot(row.sequence, position)] === POISON) status = OutputStatus.notFinite;
    const floats = asFloats(results);
    results[output * OutputResult.size + OutputResult.token] = token ?? 0;
    floats[output * OutputResult.size + OutputResult.logprob] = logprobOf(context, token ?? 0);
    results[output * OutputResult.size + OutputResult.status] = status;
    for (let entry = 0; entry < field('topCount'); entry++) {
      results[field('reportAt') + 2 * entry] = entry;
      floats[field('reportAt') + 2 * entry + 1] = logprobOf(context, entry);
    }
  }

  private bannedBy(bans: Int32Array, count: number, row: FakeRow, promptLength: number): Set<number> {
    const banned = new Set<number>();
    for (let ban = 0; ban < count; ban++) {
      const field = (name: keyof typeof Ban): number => bans[ban * Ban.size + Ban[name]] as number;
      const phrase = bans.subarray(field('phraseAt'), field('phraseAt') + field('phraseLength'));
      const start = row.position + 1 - phrase.length;
      const follows = phrase.every(
        (token, at) => start >= promptLength && this.tokens[this.slot(row.sequence, start + at)] === token,
      );
      if (follows && row.position + 1 < field('until')) banned.add(field('token'));
    }
    return banned;
  }

  private fold(cache: Int32Array, row: FakeRow): number {
    let hash = 0;
    for (let position = 0; position <= row.position; position++)
      hash = mix(hash, cache[this.slot(row.sequence, position)] as number);
    return hash;
  }

  private slot(sequence: number, position: number): number {
    const page = this.tables[sequence]?.[Math.floor(position / this.pageSize)];
    if (page === undefined) throw new Error(`position ${position} of sequence ${sequence} has no page`);
    return page * this.pageSize + (position % this.pageSize);
  }
}

function checkRows(rows: readonly FakeRow[], longest: number): void {
  if (rows.length === 0) throw new Error('the step has no rows');
  const seen = new Set<number>();
  for (const [index, row] of rows.entries()) {
    const before = rows[index - 1];
    const follows = before?.sequence === row.sequence && before.position + 1 === row.position;
    if (seen.has(row.sequence) && !follows) throw new Error("a sequence's rows are not adjacent and consecutive");
    if (row.position >= longest) throw new Error('a row lies past the longest position');
    seen.add(row.sequence);
  }
}
