import { isUtf8 } from 'node:buffer';
import { UserError } from '../errors.js';
import type { Metadata } from '../gguf/metadata.js';
import { fromByteLevel } from './byte-level.js';
import { preTokenizerNamed } from './pre-tokenizers.js';

export const TokenType = { normal: 1, unknown: 2, control: 3, userDefined: 4, padding: 5 } as const;

/** A model's tokens as plain data, which can be sent to another thread. */
export interface VocabularyData {
  readonly preTokenizer: string;
  readonly tokens: readonly string[];
  readonly types: readonly number[];
  readonly merges: readonly string[];
  readonly addBos: boolean;
  readonly bos?: number | undefined;
  readonly eos?: number | undefined;
  readonly pad?: number | undefined;
  /** Each ends a turn. `eos` is one of them. */
  readonly endTokens: readonly number[];
}

/** Where one of these is true, the model's prompts have other tokens than ours would. */
const UNSERVED_SWITCHES = ['add_eos_token', 'add_sep_token', 'add_space_prefix', 'remove_extra_whitespaces'];

export function readVocabulary(metadata: Metadata): VocabularyData {
  const keys = metadata.under('tokenizer.ggml');
  const kind = keys.string('model');
  if (kind !== 'gpt2') {
    throw new UserError(`the model's tokenizer is of the kind "${kind}"; only byte-level BPE ("gpt2") is served`);
  }
  const unserved = UNSERVED_SWITCHES.find((key) => keys.boolean(key, false));
  if (unserved) throw keys.unsupported(unserved);
  const preTokenizer = keys.string('pre');
  const { turnEnds = [], addsBos = false } = preTokenizerNamed(preTokenizer);
  const tokens = keys.strings('tokens');
  const types = keys.integers('token_type');
  if (types.length !== tokens.length) {
    throw new UserError(`the model's tokenizer has ${tokens.length} tokens but ${types.length} token types`);
  }
  const idOf = (name: string): number | undefined => {
    const key = `${name}_token_id`;
    if (!keys.has(key)) return undefined;
    const id = keys.integer(key);
    if (id >= 0 && id < tokens.length) return id;
    throw new UserError(`the model's ${keys.fullKey(key)} is ${id}, but it has ${tokens.length} tokens`);
  };
  const [bos, eos, pad] = ['bos', 'eos', 'padding'].map(idOf);
  const addBos = keys.boolean('add_bos_token', addsBos);
  if (addBos && bos === undefined) throw new UserError('the model asks for a BOS token but does not name one');
  const named = turnEnds.map((text) => tokens.indexOf(text)).filter((id) => types[id] === TokenType.control);
  const endTokens = [...new Set([eos, idOf('eot'), idOf('eom'), ...named])].filter((id) => id !== undefined);
  return { preTokenizer, tokens, types, merges: keys.strings('merges'), addBos, bos, eos, pad, endTokens };
}

/** Keeps a leading U+FEFF, which is a token's text like any other. */
export const newUtf8Decoder = (): InstanceType<typeof TextDecoder> => new TextDecoder('utf-8', { ignoreBOM: true });

const UTF8 = newUtf8Decoder();

/** From ids to bytes and text. An id past the tokens, as in a padded embedding, has neither. */
export class Vocabulary {
  private readonly bytes: (Uint8Array | undefined)[];
  private readonly wholeTexts: (string | undefined)[];

  constructor(readonly data: VocabularyData) {
    this.bytes = new Array(data.tokens.length).fill(undefined);
    this.wholeTexts = new Array(data.tokens.length).fill(undefined);
  }

  /** Whether the token is spelled as plain text and matched whole. */
  isAdded(id: number): boolean {
    return this.isControl(id) || this.data.types[id] === TokenType.userDefined;
  }

  isControl(id: number): boolean {
    return this.data.types[id] === TokenType.control || this.data.types[id] === TokenType.unknown;
  }

  /** Whether output shows the token, when control tokens are hidden but for those that make up `markers`. */
  isShown(id: number, markers: readonly string[]): boolean {
    return !this.isControl(id) || markers.some((marker) => marker.includes(this.spelling(id)));
  }

  spelling(id: number | undefined): string {
    return id === undefined ? '' : (this.data.tokens[id] ?? '');
  }

  bytesOf(id: number): Uint8Array {
    if (id >= this.bytes.length || this.data.types[id] === TokenType.padding) return new Uint8Array();
    this.bytes[id] ??= this.isAdded(id) ? Buffer.from(this.spelling(id)) : fromByteLevel(this.spelling(id));
    return this.bytes[id];
  }

  /** Part of a character reads as U+FFFD. */
  textOf(id: number): string {
    return UTF8.decode(this.bytesOf(id));
  }

  /** The token's text if that is whole characters, and otherwise nothing. */
  wholeTextOf(id: number): string {
    if (id >= this.wholeTexts.length) return '';
    this.wholeTexts[id] ??= isUtf8(this.bytesOf(id)) ? this.textOf(id) : '';
    return this.wholeTexts[id];
  }

  decode(ids: readonly number[]): string {
    return UTF8.decode(Buffer.concat(ids.map((id) => this.bytesOf(id))));
  }
}
