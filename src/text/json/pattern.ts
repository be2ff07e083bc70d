/** Reads ECMAScript's syntax, with Python's leading flags and named groups. Throws a `SyntaxError`. */
export function parsePattern(pattern: string): RegExp {
  const [lead = '', flags = ''] = /^\(\?([is]+)\)/.exec(pattern) ?? [];
  const source = pattern.slice(lead.length).replace(/\\.|\(\?P</gs, (found) => (found.length > 2 ? '(?<' : found));
  try {
    return new RegExp(source, `${flags}u`);
  } catch {
    // Published patterns have escapes, such as \_, that only the older syntax allows.
    return new RegExp(source, flags);
  }
}
