import { UserError } from '../errors.js';

/** What a GGUF leaves unsaid behind `tokenizer.ggml.pre`. */
export interface PreTokenizer {
  /** Oniguruma patterns. Each cuts the pieces that the one before it left. */
  readonly patterns: readonly string[];
  /** A piece that is a token stays whole, even where the merges would not reach it. */
  readonly ignoreMerges?: boolean;
  /** Text is put in Unicode's composed form (NFC) first. */
  readonly composes?: boolean;
  /** Whether a prompt starts with BOS, where the file does not say. */
  readonly addsBos?: boolean;
  /** Control tokens that end a turn, although many files do not list them. */
  readonly turnEnds?: readonly string[];
}

const { raw } = String;

/** Turns "41-5A B5" into the inside of a character class. */
const codePoints = (ranges: string): string => ranges.replace(/[0-9A-F]+/g, (hex) => `\\x{${hex}}`).replace(/\s/g, '');

const CASED_LETTERS: string = codePoints(`
  41-5A 61-7A B5 C0-D6 D8-F6 F8-1BA 1BC-1BF 1C4-293 295-2AF 370-373 376 377 37B-37D 37F 386 388-38A 38C 38E-3A1
  3A3-3F5 3F7-481 48A-52F 531-556 10A0-10C5 13A0-13F5 13F8-13FD 1C90-1CBA 1CBD-1CBF 1D00-1D2B 1D6B-1D77 1D79-1D9A
  1E00-1F15 1F18-1F1D 1F20-1F45 1F48-1F4D 1F50-1F57 1F59 1F5B 1F5D 1F5F-1F7D 1F80-1FB4 1FB6-1FBC 1FBE 1FC2-1FC4
  1FC6-1FCC 1FD0-1FD3 1FD6-1FDB 1FE0-1FEC 1FF2-1FF4 1FF6-1FFC 2102 2107 210A-2113 2115 2119-211D 2124 2126 2128
  212A-212D 212F-2134 2139 213C-213F 2145-2149 214E 2183 2184 2C00-2C7B 2C7E-2CE4 2CEB-2CEE 2CF2 2CF3 A640-A66D
  A680-A69B A722-A76F A771-A787 A78B-A78E AB70-ABBF FB00-FB06 FB13-FB17 FF21-FF3A FF41-FF5A 10400-1044F 104B0-104D3
  104D8-104FB 10C80-10CB2 10CC0-10CF2 118A0-118DF 1E900-1E943`);
const DEEPSEEK_CJK = `[${codePoints('4E00-9FA5 800-4E00 AC00-D7FF')}]+`;
const CONTRACTION = "(?i:'s|'t|'re|'ve|'m|'ll|'d)";
const WORD_LEAD: string = raw`[^\r\n\p{L}\p{N}]?`;
const SPACES: string = raw`\s*[\r\n]+|\s+(?!\S)|\s+`;
const NOT_WORDS: string = raw`\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|${SPACES}`;
const UPPER: string = raw`[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]`;
const LOWER: string = raw`[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]`;
const ASCII_PUNCTUATION = `[${codePoints('21-2F 3A-40 5B-60 7B-7E')}]`;

const WORDS: string = raw`${CONTRACTION}|${WORD_LEAD}\p{L}+`;
const GPT_2: string = raw`'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+`;

const PRE_TOKENIZERS: Readonly<Record<string, PreTokenizer>> = {
  glm4: {
    patterns: [`${WORDS}|${NOT_WORDS}`],
    ignoreMerges: true,
    turnEnds: ['<|endoftext|>', '<|user|>', '<|observation|>'],
  },
  'deepseek-v3': {
    patterns: [
      raw`\p{N}{1,3}`,
      `[${codePoints('4E00-9FA5 3040-309F 30A0-30FF')}]+`,
      raw`${ASCII_PUNCTUATION}[A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*|${SPACES}`,
    ],
  },
  'deepseek-llm': {
    patterns: [
      raw`[\r\n]`,
      raw`\s?[${CASED_LETTERS}]+`,
      raw`\s?[${codePoints('21-2F 3A-7E FF01-FF0F FF1A-FF5E 2018-201F 3000-3002')}]+`,
      // The lookbehind changes no match. Without it, a run of blanks takes quadratic time.
      raw`(?<!\s)\s+$`,
      DEEPSEEK_CJK,
      raw`\p{N}+`,
    ],
  },
  'deepseek-coder': { patterns: [raw`[\r\n]`, raw`\s?\p{L}+`, raw`\s?\p{P}+`, DEEPSEEK_CJK, raw`\p{N}`] },
  'kimi-k2': {
    patterns: [
      [
        raw`\p{Han}+`,
        `${WORD_LEAD}${UPPER}*${LOWER}+${CONTRACTION}?`,
        `${WORD_LEAD}${UPPER}+${LOWER}*${CONTRACTION}?`,
        NOT_WORDS,
      ].join('|'),
    ],
    // Kimi's own tokenizer is tiktoken, which looks a whole piece up before it merges.
    ignoreMerges: true,
    turnEnds: ['<|im_end|>', '[EOT]', '[EOS]'],
  },
  'gpt-2': { patterns: [GPT_2] },
  'llama-bpe': {
    patterns: [`${WORDS}|${NOT_WORDS}`],
    ignoreMerges: true,
    addsBos: true,
    turnEnds: ['<|end_of_text|>', '<|eot_id|>', '<|eom_id|>'],
  },
  qwen2: {
    // One digit at a time: the longer runs that follow never get to match.
    patterns: [raw`${WORDS}|\p{N}|${NOT_WORDS}`],
    composes: true,
    turnEnds: ['<|endoftext|>', '<|im_end|>'],
  },
  smollm: { patterns: [raw`\p{N}`, GPT_2], turnEnds: ['<|endoftext|>', '<|im_end|>'] },
};

/** Other names that converters write for the same rules. */
const ALIASES: ReadonlyMap<string, string> = new Map([
  ['glm5', 'glm4'],
  ['chatglm-bpe', 'glm4'],
  ['joyai-llm', 'deepseek-v3'],
  ['deepseek-r1-qwen', 'qwen2'],
  ['llama3', 'llama-bpe'],
  ['llama-v3', 'llama-bpe'],
]);

export const PRE_TOKENIZER_NAMES: readonly string[] = Object.keys(PRE_TOKENIZERS);

export function preTokenizerNamed(name: string): PreTokenizer {
  const own = ALIASES.get(name) ?? name;
  if (PRE_TOKENIZER_NAMES.includes(own)) return PRE_TOKENIZERS[own] as PreTokenizer;
  const known = [...PRE_TOKENIZER_NAMES, ...ALIASES.keys()].join(', ');
  throw new UserError(`the model's pre-tokenizer "${name}" is unknown; these are known: ${known}`);
}
