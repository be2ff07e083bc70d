/** What a step does for a sequence besides its draw. */
export interface DraftWork {
  /** How many rows it has for drafts. Those that a lookup cannot fill become padding. */
  readonly checked: number;
  /** How many it makes, and the sequence's place among those that it makes them for. */
  readonly made: number;
  readonly slot: number;
}

export const NO_DRAFT_WORK: DraftWork = { checked: 0, made: 0, slot: 0 };

/** A sequence's guesses at the tokens after those that are known. */
export class Drafts {
  /** Those that came with the last results. A step that was planned before then takes them from the device. */
  readonly tokens: number[] = [];
  /** For each of the sequence's draws in flight, oldest first. */
  readonly inFlight: DraftWork[] = [];
  /** The constraint has a mask for each of `tokens`. */
  foreseen = false;
  /** Otherwise, the mask that all of them are checked under. */
  mask: Int32Array | undefined;
  /** The last lookup fell short by more than the token that a step adds, so the next cannot succeed. */
  nextLookupFails = false;

  /** The step that one which is planned now would follow. */
  get ahead(): DraftWork {
    return this.inFlight[0] ?? NO_DRAFT_WORK;
  }

  /** The most drafts that it can leave. */
  get expected(): number {
    return this.nextLookupFails ? 0 : this.ahead.made;
  }

  /** Whether only the device knows yet where that step leaves the sequence, or what it has guessed. */
  get areCarried(): boolean {
    const { checked, made } = this.ahead;
    return checked > 0 || made > 0;
  }
}
