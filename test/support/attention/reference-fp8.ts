// The FP8 cache's rounding in plain arithmetic, from E3M4's definition.

/** The nearest E3M4 value, ties to the even code. */
function nearestE3M4(value: number): number {
  const step = 2 ** (Math.max(-2, Math.floor(Math.log2(Math.abs(value)))) - 4);
  const steps = Math.abs(value) / step;
  const rounded = steps % 2 === 0.5 ? Math.floor(steps) : Math.round(steps);
  return Math.sign(value) * rounded * step;
}

/** A row with its whole blocks as an FP8 cache holds them, and the rest as it is. */
export function roundedToFp8(row: ArrayLike<number>): Float32Array {
  const values = Float32Array.from(row);
  for (let first = 0; first + 128 <= values.length; first += 128) {
    const block = values.subarray(first, first + 128);
    const scale = 2 ** Math.max(-64, Math.ceil(Math.log2(Math.max(...block.map(Math.abs)) / 31)));
    block.set(block.map((value) => nearestE3M4(value / scale) * scale));
  }
  return values;
}
