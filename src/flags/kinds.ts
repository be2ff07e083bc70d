// The kinds of value that flags take, each with its range.
export type JsonObject = Record<string, unknown>;

/** A flag's value as it was given: text, a list of it, or parsed JSON. */
export type RawValue = string | readonly unknown[] | JsonObject;

export interface Kind<T> {
  /** How many words it takes on the command line: none, one, or all up to the next flag. */
  readonly shape: 'switch' | 'word' | 'words' | 'json';
  readonly placeholder: string;
  /** Finishes the sentence "it must be ...". */
  readonly expected: string;
  /** Other names that it takes, each with the one that it stands for. */
  readonly synonyms?: Readonly<Record<string, string>>;
  /** `undefined` if the value is not of this kind. */
  read(raw: RawValue): T | undefined;
}

function word<T>(placeholder: string, expected: string, read: (text: string) => T | undefined): Kind<T> {
  return { shape: 'word', placeholder, expected, read: (raw) => (typeof raw === 'string' ? read(raw) : undefined) };
}

const isWithin = (value: number, low: number, high: number): boolean => value >= low && value <= high;
const toNumber = (text: string): number =>
  /^[+-]?(\d+(_\d+)*\.?\d*|\.\d+)(e[+-]?\d+)?$/i.test(text.trim()) ? Number(text.replaceAll('_', '')) : Number.NaN;

export const toggle: Kind<boolean> = {
  ...word('', 'true or false', (text) => {
    if (/^(true|yes|on|1)$/i.test(text.trim())) return true;
    return /^(false|no|off|0)$/i.test(text.trim()) ? false : undefined;
  }),
  shape: 'switch',
};

export const text = (placeholder: string): Kind<string> => word(placeholder, 'text', (given) => given || undefined);

export function integer(low: number, high: number = Number.MAX_SAFE_INTEGER): Kind<number> {
  const range = high === Number.MAX_SAFE_INTEGER ? `of at least ${low}` : `from ${low} to ${high}`;
  return word('N', `a whole number ${range}`, (given) => {
    const value = toNumber(given);
    return Number.isInteger(value) && isWithin(value, low, high) ? value : undefined;
  });
}

export function powerOfTwo(low: number, high: number): Kind<number> {
  return word('N', `a power of two from ${low} to ${high}`, (given) => {
    const value = integer(low, high).read(given);
    return value && (value & (value - 1)) === 0 ? value : undefined;
  });
}

function real(placeholder: string, expected: string, low: number, high: number): Kind<number> {
  return word(placeholder, expected, (given) => (isWithin(toNumber(given), low, high) ? toNumber(given) : undefined));
}

export const share: Kind<number> = real('SHARE', 'a number above 0 and at most 1', Number.MIN_VALUE, 1);
export const gibibytes: Kind<number> = real('GIB', 'a number of GiB', 0, 2 ** 20);
export const seconds: Kind<number> = real('SECONDS', 'a number of seconds, up to a week', 0, 604_800);

export const seed: Kind<bigint> = word('N', 'a signed 64-bit integer', (given) =>
  /^-?\d+$/.test(given) && BigInt(given) === BigInt.asIntN(64, BigInt(given)) ? BigInt(given) : undefined,
);

/** As in vLLM, a small letter is a power of 1000 and a capital one of 1024. GB and GiB mean what they say. */
function toSize(given: string, max: number = Number.MAX_SAFE_INTEGER): number | undefined {
  const [, digits = '', letter = '', unit = ''] = /^(.*?) ?(?:([kmgt])(i?b?))?$/i.exec(given.trim()) ?? [];
  const binary = unit === '' ? letter === letter.toUpperCase() : /^i/i.test(unit);
  const power = letter === '' ? 0 : 'kmgt'.indexOf(letter.toLowerCase()) + 1;
  const value = toNumber(digits) * (binary ? 1024 : 1000) ** power;
  const whole = letter === '' ? value : Math.round(value);
  return Number.isInteger(whole) && isWithin(whole, 1, max) ? whole : undefined;
}

export function size(max?: number): Kind<number> {
  const range = max ? `from 1 to ${max}, such as 2048 or 8K` : 'such as 4096, 25.6k, 128K or 20GiB';
  return word('SIZE', `a size ${range}`, (given) => toSize(given, max));
}

export const sizeOrAuto: Kind<number | 'auto'> = word('SIZE', `auto or -1, or ${size().expected}`, (given) =>
  given === '-1' || given.toLowerCase() === 'auto' ? 'auto' : toSize(given),
);

export function choice<const Name extends string>(
  names: readonly Name[],
  synonyms: Readonly<Record<string, Name>> = {},
): Kind<Name> {
  const known = new Map([...names.map((name) => [name, name] as const), ...Object.entries(synonyms)]);
  const read = (given: string): Name | undefined => known.get(given.trim().toLowerCase());
  return { ...word(names.join('|'), `one of ${names.join(', ')}`, read), synonyms };
}

export function list(placeholder: string): Kind<string[]> {
  const read = (raw: RawValue): string[] | undefined => {
    const items: unknown[] = [raw].flat();
    return items.length > 0 && items.every((item) => typeof item === 'string' && item.trim() !== '')
      ? items.map((item) => String(item).trim())
      : undefined;
  };
  return { shape: 'words', placeholder: `${placeholder}...`, expected: 'one or more words, none empty', read };
}

export const indices: Kind<number[]> = {
  shape: 'word',
  placeholder: 'I,J,...',
  expected: 'numbers with commas between them, such as 0,1,2',
  read(raw) {
    const given = [raw].flat().every((item) => typeof item === 'string') ? String(raw) : '';
    return /^\d+(, ?\d+)*$/.test(given) ? given.split(',').map(Number) : undefined;
  },
};

/** `readKeys` throws for a key that is wrong. */
export function json<T>(readKeys: (object: JsonObject) => T): Kind<T> {
  const read = (raw: RawValue): T | undefined =>
    typeof raw === 'object' && raw && !Array.isArray(raw) ? readKeys(raw as JsonObject) : undefined;
  return { shape: 'json', placeholder: 'JSON', expected: 'a JSON object', read };
}

export const jsonObject: Kind<JsonObject> = json((object) => object);

/** For flags whose value is only reported or refused. */
export const anything: Kind<string> = {
  shape: 'word',
  placeholder: 'VALUE',
  expected: 'a value',
  read: (raw) => (typeof raw === 'string' ? raw : JSON.stringify(raw)),
};
