import { firstMatch, partialMatchStart } from './search.js';

/** Passes text on up to the first stop string, holding back only what may yet become one. */
export class StopMatcher {
  private held = '';
  matched: string | undefined;
  /** How much of the text was not passed on, once a stop string has matched. */
  dropped = 0;

  constructor(
    private readonly stops: readonly string[],
    private readonly keepStop: boolean,
  ) {}

  /** A stop string that ends while `armed` is false is ordinary text. */
  push(text: string, armed: boolean): string {
    const all = this.held + text;
    const match = armed ? firstMatch(all, this.stops) : undefined;
    if (match) {
      this.matched = match.needle;
      this.held = '';
      const kept = this.keepStop ? match.end : match.start;
      this.dropped = all.length - kept;
      return all.slice(0, kept);
    }
    const start = partialMatchStart(all, this.stops);
    this.held = all.slice(start);
    return all.slice(0, start);
  }

  /** What was held back. No stop string spans this place. */
  flush(): string {
    const { held } = this;
    this.held = '';
    return held;
  }
}
