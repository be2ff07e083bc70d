// JSON that is too large to make in one turn of the event loop, or to hold at once.

/** Text that is JSON already. */
export class RawJson {
  constructor(readonly text: string) {}
}

export const rawJson = (value: unknown): RawJson => new RawJson(JSON.stringify(value));

/** An array whose items are made as it is written. */
export function* lazily<Item>(items: Iterable<Item>, make: (item: Item, index: number) => unknown): Generator<unknown> {
  let index = 0;
  for (const item of items) yield make(item, index++);
}

/** As `JSON.stringify`, in small pieces. Any iterable is an array. */
export function* jsonPieces(value: unknown): Generator<string> {
  if (value instanceof RawJson) yield value.text;
  else if (typeof value !== 'object' || value === null || (Array.isArray(value) && typeof value[0] === 'number'))
    yield JSON.stringify(value);
  else if (Symbol.iterator in value) {
    let separator = '[';
    for (const item of value as Iterable<unknown>) {
      if (item instanceof RawJson) yield separator + item.text;
      else {
        yield separator;
        yield* jsonPieces(item);
      }
      separator = ',';
    }
    yield separator === '[' ? '[]' : ']';
  } else {
    let separator = '{';
    for (const [key, item] of Object.entries(value)) {
      if (item === undefined) continue;
      yield `${separator}${JSON.stringify(key)}:`;
      yield* jsonPieces(item);
      separator = ',';
    }
    yield separator === '{' ? '{}' : '}';
  }
}
