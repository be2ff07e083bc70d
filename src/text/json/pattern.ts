import { RegExpValidator } from '@eslint-community/regexpp';

/** What Node 20 reads. */
export const PATTERN_SYNTAX = { ecmaVersion: 2024 } as const;

/** V8 expands each of these as it reads a pattern, and cannot be interrupted. */
const MAX_PROPERTIES = 256;

/**
 * Checks ECMAScript's syntax, with Python's leading flags and named groups, in time that follows the pattern's length.
 * Gives what `RegExp` takes, or throws.
 */
export function readPattern(pattern: string): [source: string, flags: string] {
  const [lead = '', flags = ''] = /^\(\?(is?|si?)\)/.exec(pattern) ?? [];
  const source = pattern.slice(lead.length).replace(/\\.|\(\?P</gs, (found) => (found.length > 2 ? '(?<' : found));
  if (source.split(/\\p\{/i).length - 1 > MAX_PROPERTIES) {
    throw new SyntaxError(`it passes the limit of ${MAX_PROPERTIES} Unicode properties`);
  }
  const validator = new RegExpValidator(PATTERN_SYNTAX);
  try {
    validator.validatePattern(source, 0, source.length, { unicode: true });
    return [source, `${flags}u`];
  } catch {
    // Published patterns have escapes, such as \_, that only the older syntax allows.
    validator.validatePattern(source, 0, source.length, { unicode: false });
    return [source, flags];
  }
}

export const parsePattern = (pattern: string): RegExp => new RegExp(...readPattern(pattern));
