/** The items of all `sources` as they come. Each source is read one item ahead at most, so a slow reader holds little. */
export async function* merge<T>(
  sources: readonly AsyncIterator<T>[],
): AsyncGenerator<readonly [index: number, item: T]> {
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
