import type { Request } from './sequence.js';

/** A request that was running in this many failures of the workers is tried alone. */
const FAILURES_BEFORE_TRIAL = 2;

/** More than one, since the first token after a failure comes from a prompt's kernels and not from a stream's. */
const TOKENS_TO_CLEAR = 8;

interface Suspicion {
  readonly failures: number;
  /** The request is cleared once its samples have this many tokens in all. */
  readonly clearedAt: number;
}

function tokensOf({ sequences }: Request): number {
  return sequences.reduce((sum, { generated }) => sum + generated, 0);
}

/**
 * Finds a request that kills the workers. A recomputed request comes to the same place again, so one that gets past the
 * place of a failure did not cause it. One that twice does not is run with no other, and a failure then is its own.
 */
export class CrashIsolation {
  private readonly suspicions = new Map<Request, Suspicion>();
  /** `nobody` runs between trials, until the steps in flight have ended. */
  private allowed: Request | 'all' | 'nobody' = 'all';

  allows(request: Request): boolean {
    return this.allowed === 'all' || this.allowed === request;
  }

  /** The workers failed while these requests ran. Returns the one that is to blame, if that is known. */
  recordCrash(running: readonly Request[]): Request | undefined {
    for (const request of running) {
      if (request === this.allowed) return request;
      this.suspicions.set(request, {
        failures: (this.suspicions.get(request)?.failures ?? 0) + 1,
        clearedAt: tokensOf(request) + TOKENS_TO_CLEAR * request.openSamples,
      });
    }
    return undefined;
  }

  /** Call before each step is planned. Returns whether `allows` has changed. */
  review(stepsInFlight: number): boolean {
    if (this.suspicions.size === 0 && this.allowed === 'all') return false;
    let next: Request | 'all' = 'all';
    for (const [request, { failures, clearedAt }] of this.suspicions) {
      if (request.openSamples === 0 || tokensOf(request) >= clearedAt) this.suspicions.delete(request);
      else if (failures >= FAILURES_BEFORE_TRIAL && !request.paused && (next === 'all' || request === this.allowed))
        next = request;
    }
    const before = this.allowed;
    if (next !== before) this.allowed = next === 'all' || stepsInFlight === 0 ? next : 'nobody';
    return this.allowed !== before;
  }
}
