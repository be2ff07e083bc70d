export const TEMPLATE_LIMITS = {
  seconds: 20,
  /** In a request's tools, template arguments and past calls. Each takes hundreds of bytes in a template. */
  values: 1 << 19,
  range: 100_000,
  /** Of what one repetition or padding makes. */
  repeated: 1 << 24,
  /** Of an integer, as in Python. */
  digits: 4300,
} as const;

export function requireAtMost(count: number, limit: number, what: string): number {
  if (count > limit) throw new Error(`it passes the limit of ${limit} ${what}`);
  return count;
}

/** For what Python can render, and Octavo cannot. */
export function refuse(construct: string): never {
  throw new Error(`${construct} is not supported`);
}
