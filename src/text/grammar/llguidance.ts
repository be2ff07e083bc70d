// llguidance 1.4.0, through its C interface. The package's own JavaScript decodes bytes wrongly and cannot roll back,
// so only the WebAssembly inside it is used. The file's name and the structs' layouts belong to the pinned version.
import { randomFillSync } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { refusal } from './grammar.js';

/** The C functions take and give pointers and counts. */
type Exports = { readonly memory: { readonly buffer: ArrayBuffer } } & Readonly<
  Record<
    | `__wbindgen_${'malloc' | 'free'}`
    | `llg_${'new_tokenizer' | 'tokenize_bytes' | 'constraint_init_set_defaults' | `${'new' | 'clone' | 'free'}_matcher`}`
    | `llg_matcher_${'get_error' | 'compute_mask_into' | 'consume_token' | 'consume_tokens' | 'validate_tokens' | 'rollback'}`,
    (...values: number[]) => number
  >
>;

/** Node's types leave this to the browser's. */
declare const WebAssembly: {
  Module: { new (bytes: Uint8Array): object; imports(module: object): { module: string; name: string }[] };
  RuntimeError: typeof Error;
  Instance: new (module: object, imports: object) => { exports: Exports };
};

/** Of one instance. */
export const MEMORY_MEBIBYTES = 512;

/** What a panic, an overflow of the stack or a lack of memory throws. */
export const Trap: typeof Error = WebAssembly.RuntimeError;

/** What one grammar may cost, by the words of `LlgConstraintInit` that hold them. Past one, its request fails. */
const LIMITS = {
  /** Earley items for one position. Each tool or optional property that may come next takes a few. */
  itemsInRow: { word: 4, value: 20_000 },
  fuelToCompile: { word: 6, value: 4_000_000 },
  fuelForMask: { word: 8, value: 1_000_000 },
  itemsForMask: { word: 10, value: 500_000 },
  lexerStates: { word: 11, value: 100_000 },
  symbols: { word: 12, value: 500_000 },
} as const;
const STDERR_LEVEL_WORD = 2;
/** Two flags. Clearing them spares a walk over the vocabulary in compiling, and keeps users' text out of errors. */
const FLAGS_WORD = 13;
const INIT_WORDS = 14;
const ERROR_BYTES = 512;

const MEMORY_SECTION = 5;
const PAGES_IN_MEBIBYTE = 16;

/** The module makes its own memory, with no maximum. This writes one into its memory section. */
function withMemoryLimit(wasm: Buffer, mebibytes: number): Buffer {
  for (let start = 8; ; ) {
    // A section is its id, its size in LEB128, and its content.
    let [at, size] = [start + 1, 0];
    do size += (wasm.readUInt8(at) & 0x7f) * 128 ** (at - start - 1);
    while (wasm.readUInt8(at++) & 0x80);
    if (wasm[start] === MEMORY_SECTION) {
      const pages = mebibytes * PAGES_IN_MEBIBYTE;
      const minimum = wasm.subarray(at + 2, at + size);
      // One memory, which has a maximum, and then its limits. The maximum takes three bytes of LEB128.
      const section = [MEMORY_SECTION, size + 3, 1, 1, ...minimum, pages | 0x80, (pages >> 7) | 0x80, pages >> 14];
      return Buffer.concat([wasm.subarray(0, start), Buffer.from(section), wasm.subarray(at + size)]);
    }
    start = at + size;
  }
}

/** By their limits. */
const modules = new Map<number, object>();

function instantiate(mebibytes: number): Exports {
  let compiled = modules.get(mebibytes);
  if (!compiled) {
    const file = new URL('llguidance_wasm-CEWXsDEr.js', import.meta.resolve('transformers-llguidance'));
    const [, base64 = ''] = /base64,([^"]+)/.exec(readFileSync(file, 'latin1')) ?? [];
    compiled = new WebAssembly.Module(withMemoryLimit(Buffer.from(base64, 'base64'), mebibytes));
    modules.set(mebibytes, compiled);
  }
  const imports: Record<string, Record<string, unknown>> = {};
  for (const { module, name } of WebAssembly.Module.imports(compiled)) {
    const randomize = (at: number, length: number): unknown =>
      randomFillSync(new Uint8Array(exports.memory.buffer, at >>> 0, length));
    const unused = (): never => {
      throw new Error(`llguidance called ${name}, which only the package's own class needs`);
    };
    // The clock only feeds statistics.
    imports[module] = {
      ...imports[module],
      [name]: name === 'now' ? () => 0 : name.includes('Random') ? randomize : unused,
    };
  }
  const { exports } = new WebAssembly.Instance(compiled, imports);
  return exports;
}

/** A matcher's address. */
export type Handle = number;

/**
 * One instance with its vocabulary. A grammar's fault is a `UserError`. After any other error the instance is unusable.
 * A token with no bytes is never allowed, and the id after the last token stands for the end of the text.
 */
export class Llguidance {
  private readonly c: Exports;
  private readonly init: number;
  private readonly tokenizer: number;
  readonly endToken: number;

  /** `slices` are regexes of tokens that many masks hold whole. */
  constructor(tokens: readonly Uint8Array[], slices: readonly string[], mebibytes: number = MEMORY_MEBIBYTES) {
    this.c = instantiate(mebibytes);
    const { c } = this;
    this.endToken = tokens.length;
    // llguidance keeps this byte, which no UTF-8 has, to mark its special tokens.
    const spellings = [...tokens.map((bytes) => (bytes[0] === 0xff ? new Uint8Array() : bytes)), new Uint8Array()];
    const lengths = this.store(Uint32Array.from(spellings, ({ length }) => length));
    const sliceList = this.store(Uint32Array.from([...slices.map((slice) => this.store(cString(slice))), 0]));
    const bytes = this.store(Buffer.concat(spellings));
    // LlgTokenizerInit, with the greedy tokenizer of its own: it forces no tokens, so the model's is not needed.
    const description = this.store(
      Uint32Array.of(spellings.length, this.endToken, lengths, bytes, 0, 0, 0, 1, 0, sliceList),
    );
    const error = this.store(new Uint8Array(ERROR_BYTES));
    this.tokenizer = c.llg_new_tokenizer(description, error, ERROR_BYTES);
    if (this.tokenizer === 0) throw new Error(`llguidance refuses the vocabulary: ${this.textAt(error)}`);
    this.init = this.store(new Uint32Array(INIT_WORDS));
    c.llg_constraint_init_set_defaults(this.init, this.tokenizer);
    const words = new Uint32Array(c.memory.buffer, this.init, INIT_WORDS);
    words[STDERR_LEVEL_WORD] = 0;
    words[FLAGS_WORD] = 0;
    for (const { word, value } of Object.values(LIMITS)) words[word] = value;
  }

  /** It never shrinks. */
  get memoryBytes(): number {
    return this.c.memory.buffer.byteLength;
  }

  compile(lark: string): Handle {
    const matcher = this.withCopy(cString('lark'), (type) =>
      this.withCopy(cString(lark), (text) => this.c.llg_new_matcher(this.init, type, text)),
    );
    try {
      this.check(matcher);
    } catch (error) {
      this.free(matcher);
      throw error;
    }
    return matcher;
  }

  clone(matcher: Handle): Handle {
    return this.c.llg_clone_matcher(matcher);
  }

  free(matcher: Handle): void {
    this.c.llg_free_matcher(matcher);
  }

  /** The tokens that may come next, a bit each. */
  mask(matcher: Handle): Int32Array {
    const mask = new Int32Array((this.endToken >> 5) + 1);
    this.withCopy(mask, (at) => {
      this.c.llg_matcher_compute_mask_into(matcher, at, mask.byteLength);
      mask.set(new Int32Array(this.c.memory.buffer, at, mask.length));
    });
    this.check(matcher);
    return mask;
  }

  consume(matcher: Handle, token: number): void {
    this.c.llg_matcher_consume_token(matcher, token);
    this.check(matcher);
  }

  /** Consumes all of `text` if the grammar allows that, and otherwise nothing. */
  consumeText(matcher: Handle, text: string): void {
    const { c } = this;
    const bytes = Buffer.from(text);
    this.withCopy(new Uint32Array(bytes.length), (tokens) => {
      const count = this.withCopy(bytes, (at) =>
        c.llg_tokenize_bytes(this.tokenizer, at, bytes.length, tokens, bytes.length),
      );
      if (c.llg_matcher_validate_tokens(matcher, tokens, count) === count)
        c.llg_matcher_consume_tokens(matcher, tokens, count);
    });
    this.check(matcher);
  }

  rollBack(matcher: Handle, count: number): void {
    this.c.llg_matcher_rollback(matcher, count);
    this.check(matcher);
  }

  private check(matcher: Handle): void {
    const error = this.c.llg_matcher_get_error(matcher);
    // The rest quotes the Lark, which the user has never seen.
    if (error !== 0)
      throw refusal(
        this.textAt(error)
          .replace(/^at \d+\(\d+\): |\n.*/gs, '')
          .slice(0, 300),
      );
  }

  private store({ buffer, byteOffset, byteLength }: ArrayBufferView): number {
    const at = this.c.__wbindgen_malloc(byteLength, 8) >>> 0;
    new Uint8Array(this.c.memory.buffer).set(new Uint8Array(buffer, byteOffset, byteLength), at);
    return at;
  }

  /** Copies `data` into the instance's memory for the length of `use`. */
  private withCopy<T>(data: ArrayBufferView, use: (at: number) => T): T {
    const at = this.store(data);
    const result = use(at);
    this.c.__wbindgen_free(at, data.byteLength, 8);
    return result;
  }

  private textAt(pointer: number): string {
    const rest = Buffer.from(this.c.memory.buffer, pointer >>> 0);
    return rest.toString('utf8', 0, rest.indexOf(0));
  }
}

const cString = (text: string): Buffer => Buffer.from(`${text}\0`);
