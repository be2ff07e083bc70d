// The keys of a flag whose value is a JSON object.
import { UserError } from '../errors.js';
import { type JsonObject, toggle } from './kinds.js';

export class JsonConfig {
  constructor(
    private readonly flag: string,
    private readonly config: JsonObject,
  ) {}

  refuse(why: string): never {
    throw new UserError(`--${this.flag} ${why}`);
  }

  requireKnownKeys(keys: readonly string[], ignored?: RegExp): void {
    const unknown = Object.keys(this.config).find((key) => !keys.includes(key) && !ignored?.test(key));
    if (unknown) this.refuse(`has no key ${JSON.stringify(unknown)}; it has ${keys.join(', ')}`);
  }

  text(key: string): string | undefined {
    const value = this.config[key] ?? undefined;
    if (value === undefined || typeof value === 'string') return value;
    return this.refuse(`needs text for ${key}, not ${JSON.stringify(value)}`);
  }

  boolean(key: string): boolean | undefined {
    const value = this.config[key] ?? undefined;
    // After a dot, Python's spelling is usual.
    const read = typeof value === 'string' ? toggle.read(value) : value;
    if (value === undefined || typeof read === 'boolean') return read as boolean | undefined;
    return this.refuse(`needs true or false for ${key}, not ${JSON.stringify(value)}`);
  }

  wholeNumber(key: string, min: number, max: number): number | undefined {
    const value = this.config[key] ?? undefined;
    if (value === undefined || (Number.isInteger(value) && Number(value) >= min && Number(value) <= max))
      return value as number | undefined;
    return this.refuse(`needs a whole number from ${min} to ${max} for ${key}, not ${JSON.stringify(value)}`);
  }
}
