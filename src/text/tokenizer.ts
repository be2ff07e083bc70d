import { Tokenizer as NativeTokenizer } from 'tokenizers';
import { messageOf, UserError } from '../errors.js';
import { ControlTokens, MARK } from './control-tokens.js';
import { preTokenizerNamed } from './pre-tokenizers.js';
import { TokenType, type Vocabulary } from './vocabulary.js';

/** The native tokenizer needs hundreds of bytes for each character, so long text goes in slices of about this size. */
const SLICE_CHARACTERS: number = 1 << 16;
/** No pre-tokenizer joins a letter to the blank after it, so text that is cut there gives the same tokens. */
const SAFE_CUT = /(?<=[A-Za-z])[ \n]/;
/** Some files do not give the type of a control token to one such as `<｜User｜>`. */
const LOOKS_LIKE_CONTROL = /^<[|｜].+[|｜]>$/;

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

export class Tokenizer {
  readonly controlTokens: ControlTokens;
  private readonly native: NativeTokenizer;
  /** Matches where the text may be cut. */
  private readonly cuts: RegExp;

  constructor(readonly vocabulary: Vocabulary) {
    this.controlTokens = controlTokensOf(vocabulary);
    const description = tokenizerJson(vocabulary, this.controlTokens.spellings);
    try {
      this.native = NativeTokenizer.fromString(description);
    } catch (error) {
      throw new UserError(`the model's tokenizer is damaged: ${messageOf(error)}`);
    }
    const mayCut = !vocabulary.data.tokens.some((token, id) => vocabulary.isAdded(id) && SAFE_CUT.test(token));
    this.cuts = new RegExp(mayCut ? `${MARK}|${SAFE_CUT.source}` : MARK);
  }

  /** Control tokens in the text become their ids. Adds no BOS. */
  encode(text: string): Promise<number[]> {
    return this.encodeMarked(this.controlTokens.mark(text));
  }

  /** Only the control tokens that have a mark become their ids. */
  async encodeMarked(text: string): Promise<number[]> {
    const slices: number[][] = [];
    for (let start = 0; start < text.length; ) {
      const end = this.nextCut(text, start + SLICE_CHARACTERS);
      slices.push(await this.encodeWhole(text.slice(start, end)));
      start = end;
    }
    return ([] as number[]).concat(...slices);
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

  private nextCut(text: string, from: number): number {
    const found = text.slice(from).search(this.cuts);
    return found < 0 ? text.length : from + found;
  }

  private async encodeWhole(text: string): Promise<number[]> {
    return (await this.native.encode(text, null, { addSpecialTokens: false })).getIds();
  }
}
