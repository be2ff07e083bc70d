import { UserError } from '../../errors.js';
import type { Args, FlagTable } from '../../flags/flag.js';
import { anything, jsonObject, type RawValue } from '../../flags/kinds.js';
import { tryParseJson } from '../../text/json/parse.js';
import { isObject, type JsonObject } from '../../text/json/spelling.js';
import type { FoundFlag } from './names.js';

/** Sets `path` in a copy of `object`. */
function withPath(object: unknown, [key, ...rest]: readonly string[], value: unknown): unknown {
  if (key === undefined) return value;
  const base: JsonObject = isObject(object) ? object : {};
  return { ...base, [key]: withPath(Object.hasOwn(base, key) ? base[key] : undefined, rest, value) };
}

/** The checked values of one source of flags. */
export class GivenFlags {
  readonly values = new Map<string, unknown>();

  /** `label` names the flag in an error. `path` is what followed its name after dots, as in `--flag.key value`. */
  set({ name, flag: { kind }, negated }: FoundFlag, label: string, path: readonly string[], raw: RawValue): void {
    const [only, ...more] = [raw].flat();
    const parsed = typeof only === 'string' && more.length === 0 ? tryParseJson(only) : undefined;
    const earlier = this.values.get(name);
    if (path.length > 0) {
      if (kind.shape !== 'json' && kind !== anything) throw new UserError(`${label} takes no keys after a dot`);
      this.values.set(name, withPath(earlier, path, parsed === undefined ? raw : parsed));
      return;
    }
    const value =
      kind.shape === 'json'
        ? jsonObject.read(typeof raw === 'string' && isObject(parsed) ? parsed : raw)
        : kind.read(kind.shape === 'words' && Array.isArray(parsed) ? parsed : raw);
    if (value === undefined) {
      const shown = name.toLowerCase().endsWith('apikey') ? '' : `, not ${JSON.stringify(raw)}`;
      throw new UserError(`${label} must be ${kind.expected}${shown}`);
    }
    const repeated = kind.shape === 'words' && Array.isArray(earlier);
    this.values.set(name, negated ? !value : repeated ? earlier.concat(value) : value);
  }

  /** Those of `table`. The keys of a JSON value are read only now, as each may have come by itself. */
  of<Table extends FlagTable>(table: Table): Args<Table> {
    const present = Object.entries(table).filter(([name]) => this.values.has(name));
    const entries = present.map(([name, { kind }]) => {
      const value = this.values.get(name);
      return [name, kind.shape === 'json' ? kind.read(value as JsonObject) : value];
    });
    return Object.fromEntries(entries);
  }
}
