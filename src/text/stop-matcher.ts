import { firstMatch, partialMatchStart } from './search.js';

/** Passes text on up to the first stop string, holding back only what may yet become one. */
export class StopMatcher {
  private held = '';
  matched: string | undefined;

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
      return all.slice(0, this.keepStop ? match.end : match.start);
    }
    const start = partialMatchStart(all, this.stops);
    this.held = all.slice(start);
    return all.slice(0, start);
  }

  end(): string {
    return this.held;
  }
}
