/**
 * An Aho-Corasick automaton. A state is a prefix of a stop string, named by where that ends in `text`, so most edges
 * lead to the next number. The libraries build an object for each state, which takes too long on the event loop.
 */
class Automaton {
  private readonly text: string;
  private readonly depths: Int32Array;
  private readonly failures: Int32Array;
  /** The length of the longest stop string that each state ends with. */
  private readonly matches: Int32Array;
  /** The other edges, by `state * 0x10000 + code unit`. Each stop string adds one at most. */
  private readonly branches = new Map<number, number>();
  /** States are built a level at a time, as output reaches them. */
  private depth = 0;
  private unbuilt: { readonly stop: string; readonly start: number; state: number }[];

  constructor(stops: readonly string[]) {
    this.text = stops.join('');
    const table = (): Int32Array => new Int32Array(this.text.length + 2);
    [this.depths, this.failures, this.matches] = [table(), table(), table()];
    let end = 0;
    this.unbuilt = stops.map((stop) => {
      end += stop.length;
      return { stop, start: end - stop.length, state: 0 };
    });
  }

  prefixOf(state: number): string {
    return this.text.slice(state - (this.depths[state] as number), state);
  }

  matchOf(state: number): string {
    return this.text.slice(state - (this.matches[state] as number), state);
  }

  next(state: number, unit: number): number {
    if (this.depths[state] === this.depth) this.deepen();
    for (let from = state; ; from = this.failures[from] as number) {
      const child = this.child(from, unit);
      if (child !== undefined || from === 0) return child ?? 0;
    }
  }

  private child(state: number, unit: number): number | undefined {
    const goesOn = this.depths[state + 1] === (this.depths[state] as number) + 1;
    return goesOn && this.text.charCodeAt(state) === unit ? state + 1 : this.branches.get(state * 0x10000 + unit);
  }

  private deepen(): void {
    const depth = ++this.depth;
    this.unbuilt = this.unbuilt.filter(({ stop }) => stop.length >= depth);
    for (const path of this.unbuilt) {
      const { stop, start, state } = path;
      const unit = stop.charCodeAt(depth - 1);
      const known = this.child(state, unit);
      path.state = known ?? start + depth;
      if (known === undefined) {
        if (path.state !== state + 1) this.branches.set(state * 0x10000 + unit, path.state);
        const failure = state === 0 ? 0 : this.next(this.failures[state] as number, unit);
        this.depths[path.state] = depth;
        this.failures[path.state] = failure;
        this.matches[path.state] = this.matches[failure] as number;
      }
      if (stop.length === depth) this.matches[path.state] = depth;
    }
  }
}

/** The choices of a request share its list. */
const AUTOMATA = new WeakMap<readonly string[], Automaton>();

/** Passes text on up to the first stop string, holding back only what may yet become one. */
export class StopMatcher {
  private readonly automaton: Automaton;
  private state = 0;
  matched: string | undefined;
  /** How much of the text was not passed on, once a stop string has matched. */
  dropped = 0;

  constructor(
    stops: readonly string[],
    private readonly keepStop: boolean,
  ) {
    this.automaton = AUTOMATA.get(stops) ?? new Automaton(stops);
    AUTOMATA.set(stops, this.automaton);
  }

  /** A stop string that ends while `armed` is false is ordinary text. */
  push(text: string, armed: boolean): string {
    const { automaton } = this;
    const held = automaton.prefixOf(this.state);
    const allBut = (count: number): string =>
      held.slice(0, held.length + text.length - count) + text.slice(0, Math.max(0, text.length - count));
    for (let at = 0; at < text.length; at++) {
      this.state = automaton.next(this.state, text.charCodeAt(at));
      const match = armed && automaton.matchOf(this.state);
      if (!match) continue;
      this.matched = match;
      this.state = 0;
      this.dropped = text.length - at - 1 + (this.keepStop ? 0 : match.length);
      return allBut(this.dropped);
    }
    return allBut(automaton.prefixOf(this.state).length);
  }

  /** What was held back. No stop string spans this place. */
  flush(): string {
    const held = this.automaton.prefixOf(this.state);
    this.state = 0;
    return held;
  }
}
