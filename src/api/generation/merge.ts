type Numbered<T> = readonly [index: number, item: T];

/** The items of all `sources` as they come. Each source is read one item ahead at most, so a slow reader holds little. */
export function merge<T>(sources: readonly AsyncIterator<T>[]): AsyncIterable<Numbered<T>> {
  const [only] = sources;
  if (!only || sources.length > 1) return interleave(sources);
  const numbered = (result: IteratorResult<T>): IteratorResult<Numbered<T>> =>
    result.done ? result : { done: false, value: [0, result.value] };
  return { [Symbol.asyncIterator]: () => ({ next: () => only.next().then(numbered) }) };
}

async function* interleave<T>(sources: readonly AsyncIterator<T>[]): AsyncGenerator<Numbered<T>> {
  const ready: (() => readonly [number, IteratorResult<T>])[] = [];
  let wake = (): void => {};
  const pull = (index: number): void => {
    const settle = (outcome: (typeof ready)[number]): void => {
      ready.push(outcome);
      wake();
    };
    sources[index]?.next().then(
      (result) => settle(() => [index, result]),
      (error: unknown) =>
        settle(() => {
          throw error;
        }),
    );
  };
  for (const index of sources.keys()) pull(index);
  for (let open = sources.length; open > 0; ) {
    const outcome = ready.shift();
    if (!outcome) {
      await new Promise<void>((resolve) => {
        wake = resolve;
      });
      continue;
    }
    const [index, result] = outcome();
    if (result.done) open--;
    else {
      yield [index, result.value];
      pull(index);
    }
  }
}
