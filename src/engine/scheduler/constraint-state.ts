import type { Constraint } from '../types.js';

export interface ConstraintEvents {
  /** It has done all that it was given. */
  ready(): void;
  failed(error: unknown): void;
}

/** One sequence's constraint, which may work on another thread, and the masks that it gives. */
export class ConstraintState {
  /** A step could not wait for it, and it is still busy. */
  isLate = false;
  private openPromises = 0;
  /** How many of the sequence's drafts may come, where the constraint has a mask after each. */
  private verifiable: number | undefined;
  /** Otherwise, the mask that all of them are verified under. */
  private draftsMask: Int32Array | undefined;

  /** `allowed` is the request's own mask. */
  constructor(
    private readonly constraint: Constraint,
    private readonly allowed: Int32Array | undefined,
    private readonly events: ConstraintEvents,
  ) {}

  get isBusy(): boolean {
    return this.openPromises > 0;
  }

  get maxDrafts(): number {
    return this.verifiable ?? Number.POSITIVE_INFINITY;
  }

  /** Whether it may forbid any of so many tokens after those that it has accepted. */
  binds(tokens: number): boolean {
    return this.isBusy || (this.constraint.freeTokens ?? 0) < tokens;
  }

  missStep(): void {
    this.isLate = this.isBusy;
  }

  accept(token: number): void {
    const work = this.constraint.accept(token);
    if (work instanceof Promise) this.await(work, () => {});
  }

  lookAhead(drafts: readonly number[]): void {
    const work = drafts.length > 0 ? this.constraint.lookAhead?.(drafts) : undefined;
    this.verifiable = work && drafts.length;
    if (work) this.await(work, (count) => (this.verifiable = count));
  }

  /** The masks of a sample and of those after its drafts, in buffers from `nextBuffer`. Undefined allows any token. */
  masks(drafts: number, nextBuffer: () => Int32Array): (Int32Array | undefined)[] {
    const first = this.maskAfter(0, nextBuffer());
    if (this.verifiable !== undefined)
      return [
        first,
        ...Array.from({ length: Math.min(drafts, this.verifiable) }, (_, at) => this.maskAfter(at + 1, nextBuffer())),
      ];
    if (drafts > 0) this.draftsMask = first?.slice();
    return Array(1 + drafts).fill(first);
  }

  /** Once the draft at `place` is accepted: whether the sample after it had the right mask. */
  maskWasRight(place: number, scratch: Int32Array): boolean {
    if (this.verifiable !== undefined) return place < this.verifiable;
    if (this.isBusy) return false;
    const used = this.draftsMask;
    try {
      const mask = this.maskAfter(0, scratch);
      if (!mask || !used) return mask === used;
      for (let at = 0; at < mask.length; at++) if (mask[at] !== used[at]) return false;
      return true;
    } catch {
      // The next step asks for this mask again, and fails the request.
      return false;
    }
  }

  dispose(): void {
    disposeOf(this.constraint);
  }

  private maskAfter(drafts: number, mask: Int32Array): Int32Array | undefined {
    const { allowed } = this;
    if (!this.constraint.fillMask(mask.fill(0), drafts)) return allowed;
    if (allowed) for (let at = 0; at < mask.length; at++) mask[at] = (mask[at] as number) & (allowed[at] as number);
    return mask;
  }

  private await<Value>(work: Promise<Value>, take: (value: Value) => void): void {
    this.openPromises++;
    work.then((value) => {
      take(value);
      if (--this.openPromises > 0) return;
      this.isLate = false;
      this.events.ready();
    }, this.events.failed);
  }
}

export function disposeOf(constraint: Constraint): void {
  try {
    constraint.dispose();
  } catch {
    // Its sample has ended, so there is nobody to tell, and other requests must go on.
  }
}
