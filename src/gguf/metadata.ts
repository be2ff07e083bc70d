import { UserError } from '../errors.js';

export type MetadataValue = number | bigint | boolean | string | readonly MetadataValue[];

type Guard<T> = (value: MetadataValue) => value is MetadataValue & T;

const isNumber = (value: MetadataValue): value is number => typeof value === 'number' && Number.isFinite(value);
const isInteger = (value: MetadataValue): value is number => Number.isSafeInteger(value);
const isString = (value: MetadataValue): value is string => typeof value === 'string';
const isBoolean = (value: MetadataValue): value is boolean => typeof value === 'boolean';
const listOf =
  <T>(isItem: Guard<T>): Guard<readonly T[]> =>
  (value: MetadataValue): value is MetadataValue & readonly T[] =>
    Array.isArray(value) && value.every(isItem);

/** A file's key-value pairs. A getter fails, naming the key, on a wrong type, or on absence with no fallback. */
export class Metadata {
  constructor(
    readonly values: ReadonlyMap<string, MetadataValue>,
    private readonly prefix: string = '',
  ) {}

  /** The keys that start with `name` and a dot. */
  under(name: string): Metadata {
    return new Metadata(this.values, `${this.prefix}${name}.`);
  }

  /** A copy in which these keys are set. */
  with(entries: readonly (readonly [string, MetadataValue])[]): Metadata {
    const added = entries.map(([key, value]) => [this.fullKey(key), value] as const);
    return new Metadata(new Map([...this.values, ...added]), this.prefix);
  }

  fullKey(key: string): string {
    return this.prefix + key;
  }

  /** The refusal of a key that changes the model in a way that is not served. */
  unsupported(key: string): UserError {
    return new UserError(`the model sets ${this.fullKey(key)}, which is not supported`);
  }

  has(key: string): boolean {
    return this.values.has(this.fullKey(key));
  }

  number(key: string, fallback?: number): number {
    return this.get(key, 'a number', isNumber, fallback);
  }

  integer(key: string, fallback?: number): number {
    return this.get(key, 'an integer', isInteger, fallback);
  }

  string(key: string, fallback?: string): string {
    return this.get(key, 'a string', isString, fallback);
  }

  boolean(key: string, fallback?: boolean): boolean {
    return this.get(key, 'a boolean', isBoolean, fallback);
  }

  integers(key: string, fallback?: readonly number[]): readonly number[] {
    return this.get(key, 'a list of integers', listOf<number>(isInteger), fallback);
  }

  /** A single number counts as a list of one. */
  numbers(key: string, fallback?: number): readonly number[] {
    const isEither = (value: MetadataValue): value is number | readonly number[] =>
      isNumber(value) || listOf<number>(isNumber)(value);
    return [this.get<number | readonly number[]>(key, 'a number or a list of numbers', isEither, fallback)].flat();
  }

  strings(key: string, fallback?: readonly string[]): readonly string[] {
    return this.get(key, 'a list of strings', listOf<string>(isString), fallback);
  }

  /** Converters write these as booleans or as zeros and ones. */
  flags(key: string): readonly boolean[] {
    const isFlag = (value: MetadataValue): value is boolean | number => isBoolean(value) || value === 0 || value === 1;
    return this.get(key, 'a list of booleans', listOf<boolean | number>(isFlag)).map(Boolean);
  }

  private get<T>(key: string, kind: string, isKind: Guard<T>, fallback?: T): T {
    const value = this.values.get(this.fullKey(key));
    if (value === undefined) {
      if (fallback === undefined) throw new UserError(`the model's metadata lacks ${this.fullKey(key)}`);
      return fallback;
    }
    if (!isKind(value)) throw new UserError(`the model's ${this.fullKey(key)} should be ${kind}`);
    return value;
  }
}
