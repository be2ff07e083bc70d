/** Where the longest end of `text` starts that more text could turn into one of `needles`; its length if none. */
export function partialMatchStart(text: string, needles: readonly string[]): number {
  let start = text.length;
  for (const needle of needles) {
    const first = needle.charAt(0);
    let at = text.indexOf(first, Math.max(0, text.length - needle.length + 1));
    while (at >= 0 && at < start && !needle.startsWith(text.slice(at))) at = text.indexOf(first, at + 1);
    if (at >= 0 && at < start) start = at;
  }
  return start;
}

export interface Match {
  readonly needle: string;
  readonly start: number;
  readonly end: number;
}

/** The needle that is complete first as the text is read, so that how the text arrives cannot change the answer. */
export function firstMatch(text: string, needles: readonly string[]): Match | undefined {
  let best: Match | undefined;
  for (const needle of needles) {
    const start = text.indexOf(needle);
    const end = start + needle.length;
    if (start >= 0 && (!best || end < best.end || (end === best.end && start < best.start))) {
      best = { needle, start, end };
    }
  }
  return best;
}
