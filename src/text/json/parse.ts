import { type JsonObject, setNumberText, spellingOf } from './spelling.js';

/** `parts` are the keys and values other than plain numbers in lists, such as token ids, which take far less memory. */
export const JSON_LIMITS = { depth: 128, values: 1 << 22, parts: 1 << 20 } as const;

export class JsonError extends Error {
  override readonly name: string = 'JsonError';
}

const NUMBER = /-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][+-]?\d+)?/y;
const BLANKS = /[ \t\r\n]*/y;
const INDEX = /^\d+$/;
const LAST_INDEX: number = 2 ** 32 - 2;
const WORDS: readonly (readonly [string, boolean | null])[] = [
  ['true', true],
  ['false', false],
  ['null', null],
];

class Parser {
  private values = 0;
  private parts = 0;
  /** The text of the number just read, if `String` would write it otherwise. */
  private oddNumber: string | undefined;

  constructor(
    private readonly text: string,
    private at: number = 0,
  ) {}

  endOfValue(): number {
    this.value(0);
    return this.at;
  }

  document(): unknown {
    const value = this.value(0);
    if (this.peek() !== '') this.fail('the end');
    return value;
  }

  private fail(wanted: string): never {
    const place = this.at < this.text.length ? `at character ${this.at}` : 'but the text ends';
    throw new JsonError(`expected ${wanted} ${place}`);
  }

  private peek(): string {
    if (this.text.charCodeAt(this.at) <= 32) {
      BLANKS.lastIndex = this.at;
      BLANKS.test(this.text);
      this.at = BLANKS.lastIndex;
    }
    return this.text.charAt(this.at);
  }

  private take(character: string): boolean {
    const found = this.peek() === character;
    if (found) this.at++;
    return found;
  }

  private value(depth: number): unknown {
    if (++this.values > JSON_LIMITS.values) throw new JsonError(`it passes the limit of ${JSON_LIMITS.values} values`);
    const first = this.peek();
    if (first === '"') return this.string();
    if (first === '{' || first === '[') {
      if (depth === JSON_LIMITS.depth) throw new JsonError(`its nesting passes the limit of ${depth} levels`);
      this.at++;
      return first === '{' ? this.object(depth + 1) : this.array(depth + 1);
    }
    NUMBER.lastIndex = this.at;
    const digits = NUMBER.exec(this.text)?.[0];
    if (digits !== undefined) {
      this.at += digits.length;
      this.oddNumber = String(Number(digits)) === digits ? undefined : digits;
      return Number(digits);
    }
    const [word, value] = WORDS.find(([candidate]) => this.text.startsWith(candidate, this.at)) ?? this.fail('a value');
    this.at += word.length;
    return value;
  }

  private string(): string {
    for (let end = this.text.indexOf('"', this.at + 1); end >= 0; end = this.text.indexOf('"', end + 1)) {
      let backslashes = 0;
      while (this.text[end - 1 - backslashes] === '\\') backslashes++;
      if (backslashes % 2 === 1) continue;
      try {
        const value: string = JSON.parse(this.text.slice(this.at, end + 1));
        this.at = end + 1;
        return value;
      } catch {
        this.fail('a string with valid escapes and no raw control character');
      }
    }
    this.fail('a closed string');
  }

  private member(holder: object, key: string | number, depth: number): unknown {
    const value = this.value(depth);
    const isNumber = typeof value === 'number';
    if (typeof key === 'string') this.parts += 2;
    else if (!isNumber || this.oddNumber !== undefined) this.parts++;
    if (this.parts > JSON_LIMITS.parts) {
      throw new JsonError(
        `it passes the limit of ${JSON_LIMITS.parts} keys and values, besides lists of plain numbers`,
      );
    }
    if (isNumber && this.oddNumber !== undefined) setNumberText(holder, String(key), this.oddNumber);
    return value;
  }

  private array(depth: number): unknown[] {
    const items: unknown[] = [];
    if (this.take(']')) return items;
    do items.push(this.member(items, items.length, depth));
    while (this.take(','));
    return this.take(']') ? items : this.fail('a comma or ]');
  }

  private object(depth: number): JsonObject {
    const object: JsonObject = {};
    if (this.take('}')) return object;
    const keys: string[] = [];
    let hasIndex = false;
    do {
      const key = this.peek() === '"' ? this.string() : this.fail('a key in double quotes');
      if (!this.take(':')) this.fail('a colon');
      if (Object.hasOwn(object, key)) spellingOf(object).numbers?.delete(key);
      keys.push(key);
      if (!hasIndex && INDEX.test(key)) {
        hasIndex = true;
        // This makes V8 keep such keys in a table. Otherwise {"1000": 0} takes an array of 12 KB.
        object[LAST_INDEX] = null;
        delete object[LAST_INDEX];
      }
      // Defined rather than assigned, so that `__proto__` is a key like any other.
      const value = this.member(object, key, depth);
      Object.defineProperty(object, key, { value, enumerable: true, writable: true, configurable: true });
    } while (this.take(','));
    if (hasIndex && keys.length > 1) spellingOf(object).keys = keys;
    return this.take('}') ? object : this.fail('a comma or }');
  }
}

/** As `JSON.parse`, within `JSON_LIMITS`, and it notes the spelling that the value cannot hold. */
export function parseJson(text: string): unknown {
  return new Parser(text).document();
}

function unlessMalformed<T>(read: () => T): T | undefined {
  try {
    return read();
  } catch (error) {
    if (error instanceof JsonError) return undefined;
    throw error;
  }
}

/** `undefined` for text that is not JSON. */
export const tryParseJson = (text: string): unknown => unlessMalformed(() => parseJson(text));

/** Where the value that begins at `start` ends, if one does. */
export const jsonEnd = (text: string, start: number): number | undefined =>
  unlessMalformed(() => new Parser(text, start).endOfValue());
