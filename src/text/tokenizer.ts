import { type Encoding, Tokenizer as NativeTokenizer } from 'tokenizers';
import { messageOf, UserError } from '../errors.js';
import { ControlTokens, MARK } from './control-tokens.js';
import { preTokenizerNamed } from './pre-tokenizers.js';
import { TokenType, type Vocabulary } from './vocabulary.js';

/** The native tokenizer needs hundreds of bytes for each character, so long text goes in slices of about this size. */
const SLICE_CHARACTERS: number = 1 << 14;
/** A slice grows to this size at most, in search of a place to cut. */
const MAX_SLICE_CHARACTERS: number = 1 << 18;
const BLANK = /[^\S\r\n]|\x85/;
const COMBINING = /[\p{M}\u1160-\u11FF]/u;
/** Some files do not give the type of a control token to one such as `<｜User｜>`. */
const LOOKS_LIKE_CONTROL = /^<[|｜].+[|｜]>$/;

/** Whether NFC may work across a cut between the first two of these characters. */
const mayCompose = ([before = '', first = '', second = '']: readonly string[]): boolean =>
  COMBINING.test(first) && (COMBINING.test(before + second) || (before + first).normalize() !== before + first);

function controlTokensOf(vocabulary: Vocabulary): ControlTokens {
  const { tokens } = vocabulary.data;
  const isControl = (token: string, id: number): boolean => vocabulary.isControl(id) || LOOKS_LIKE_CONTROL.test(token);
  const added = (areControl: boolean): string[] =>
    tokens.filter((token, id) => token !== '' && vocabulary.isAdded(id) && isControl(token, id) === areControl);
  return new ControlTokens(new Set(added(true)), added(false));
}

/** The `tokenizer.json` that the vocabulary came from, but that only a mark leads to a token in `marked`. */
export function tokenizerJson(vocabulary: Vocabulary, marked: ReadonlySet<string> = new Set()): string {
  const { tokens, types, merges, preTokenizer } = vocabulary.data;
  const { patterns, ignoreMerges = false, composes } = preTokenizerNamed(preTokenizer);
  const ids = new Map<string, number>();
  for (const [id, token] of tokens.entries()) {
    const key = vocabulary.isAdded(id) && marked.has(token) ? MARK + token : token;
    if (types[id] !== TokenType.padding && token !== '' && !ids.has(key)) ids.set(key, id);
  }
  const isGone = (token: string): boolean => marked.has(token) && !ids.has(token);
  const asIs = { single_word: false, lstrip: false, rstrip: false, normalized: false, special: false };
  const splits = patterns.map((Regex) => ({ type: 'Split', pattern: { Regex }, behavior: 'Isolated', invert: false }));
  const byteLevel = { type: 'ByteLevel', add_prefix_space: false, trim_offsets: false, use_regex: false };
  return JSON.stringify({
    version: '1.0',
    added_tokens: [...ids]
      .filter(([, id]) => vocabulary.isAdded(id))
      .map(([content, id]) => ({ id, content, ...asIs })),
    normalizer: composes ? { type: 'NFC' } : null,
    pre_tokenizer: { type: 'Sequence', pretokenizers: [...splits, byteLevel] },
    decoder: byteLevel,
    model: {
      type: 'BPE',
      ignore_merges: ignoreMerges,
      vocab: Object.fromEntries(ids),
      merges: merges.map((merge) => merge.split(' ')).filter((pair) => !pair.some(isGone) && !isGone(pair.join(''))),
    },
  });
}

export const countOf = (slices: readonly Int32Array[]): number => slices.reduce((sum, { length }) => sum + length, 0);

/** The ids from `start` up to `end`. */
export function joined(slices: readonly Int32Array[], start: number = 0, end: number = countOf(slices)): number[] {
  const ids = new Array<number>(end - start);
  let at = -start;
  for (const slice of slices) for (const id of slice) if (at++ >= 0 && at <= ids.length) ids[at - 1] = id;
  return ids;
}

export class Tokenizer {
  readonly controlTokens: ControlTokens;
  private readonly native: NativeTokenizer;
  /** So much of a slice's end may be part of an added token, of a contraction or of a character. */
  private readonly margin: number;

  constructor(
    readonly vocabulary: Vocabulary,
    private readonly sliceCharacters: number = SLICE_CHARACTERS,
  ) {
    this.controlTokens = controlTokensOf(vocabulary);
    const description = tokenizerJson(vocabulary, this.controlTokens.spellings);
    try {
      this.native = NativeTokenizer.fromString(description);
    } catch (error) {
      throw new UserError(`the model's tokenizer is damaged: ${messageOf(error)}`);
    }
    const added = vocabulary.data.tokens.filter((_, id) => vocabulary.isAdded(id));
    this.margin = added.reduce((max, { length }) => Math.max(max, MARK.length + length), 4);
  }

  /** Control tokens in the text become their ids. Adds no BOS. */
  async encode(text: string): Promise<number[]> {
    return joined(await this.encodeSlices(this.controlTokens.mark(text)));
  }

  /** Only the control tokens that have a mark become their ids. Text that cannot be cut is a `UserError`. */
  async encodeSlices(text: string): Promise<Int32Array[]> {
    const slices: Int32Array[] = [];
    for (let start = 0, size = this.sliceCharacters; start < text.length; ) {
      const slice = text.slice(start, start + size);
      const encoding = await this.native.encode(slice, null, { addSpecialTokens: false });
      const [tokens, length] = start + size < text.length ? this.lastCut(slice, encoding) : [undefined, size];
      if (length === 0 && size >= MAX_SLICE_CHARACTERS) {
        throw new UserError(`a run of text with no word break passes the limit of ${MAX_SLICE_CHARACTERS} characters`);
      }
      if (length > 0) slices.push(new Int32Array(encoding.getIds()).subarray(0, tokens));
      start += length;
      size = length > 0 ? this.sliceCharacters : 2 * size;
    }
    return slices;
  }

  /** An estimate of the text's tokens if they are surely more than `limit`, found without reading all of it. */
  async estimateIfOver(text: string, limit: number): Promise<number | undefined> {
    let count = 0;
    for (let start = 0; start < text.length; start += SLICE_CHARACTERS) {
      // The margin is far more than the few tokens that each blind cut may add.
      if (count > 1.1 * limit + 1024) return Math.ceil((count / start) * text.length);
      count += (await this.encode(text.slice(start, start + SLICE_CHARACTERS))).length;
    }
    return undefined;
  }

  /** The id of the token that is spelled exactly so. */
  idOf(spelling: string): number | undefined {
    return this.native.tokenToId(this.controlTokens.mark(spelling)) ?? undefined;
  }

  /**
   * The tokens and the length of the slice's part that later text cannot change. It ends where a pre-token starts.
   * Later text may change the pre-token that reaches the margin, or the blanks before the margin, and the one before.
   */
  private lastCut(slice: string, encoding: Encoding): [tokens: number, length: number] {
    // The encoding's offsets count code points.
    const points = [...slice];
    const settled = points.findLastIndex((point, at) => at < points.length - this.margin && !BLANK.test(point));
    const { composes } = preTokenizerNamed(this.vocabulary.data.preTokenizer);
    const words = encoding.getWordIds();
    for (let token = words.length - 1, starts = 0; token > 0; token--) {
      if (words[token] === words[token - 1]) continue;
      const [start = 0] = encoding.tokenToChars(token) ?? [];
      if (start > settled || ++starts < 2 || (composes && mayCompose(points.slice(start - 1, start + 2)))) continue;
      // NFC may also make two pre-tokens of one character.
      const [, end = 0] = encoding.tokenToChars(token - 1) ?? [];
      if (end <= start) return [token, points.slice(0, start).join('').length];
    }
    return [0, 0];
  }
}
