import { UserError } from '../../errors.js';
import { tryParseJson } from '../../text/json/parse.js';
import { isObject, type JsonObject } from '../../text/json/spelling.js';
import type { RawValue } from './kinds.js';
import type { FoundFlag } from './names.js';

/** Sets `path` in a copy of `object`. */
function withPath(object: unknown, [key, ...rest]: readonly string[], value: unknown): unknown {
  if (key === undefined) return value;
  const base: JsonObject = isObject(object) ? object : {};
  return { ...base, [key]: withPath(Object.hasOwn(base, key) ? base[key] : undefined, rest, value) };
}

/** The checked values of one source of flags, by their full names. */
export class GivenFlags {
  readonly values = new Map<string, unknown>();

  /** `label` names the flag in an error. `path` is what followed its name after dots, as in `--flag.key value`. */
  set({ name, flag: { kind }, negated }: FoundFlag, label: string, path: readonly string[], raw: RawValue): void {
    if (path.length > 0) {
      if (kind.shape !== 'json') throw new UserError(`${label} takes no keys after a dot`);
      const parsed = typeof raw === 'string' ? tryParseJson(raw) : undefined;
      this.values.set(name, withPath(this.values.get(name), path, parsed === undefined ? raw : parsed));
      return;
    }
    const value = kind.read(raw);
    if (value === undefined) {
      const shown = name === 'api-key' ? '' : `, not ${JSON.stringify(raw)}`;
      throw new UserError(`${label} must be ${kind.expected}${shown}`);
    }
    const earlier = this.values.get(name);
    const repeated = kind.shape === 'words' && Array.isArray(earlier);
    this.values.set(name, negated ? !value : repeated ? earlier.concat(value) : value);
  }
}
