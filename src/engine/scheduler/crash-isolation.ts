import type { Request } from './sequence.js';

/** A request that was running in this many failures of the workers is run alone. */
const FAILURES_BEFORE_ISOLATION = 2;

/** More than one, since the first token after a failure comes from the prefill kernels and not from the decode ones. */
const TOKENS_TO_CLEAR = 8;

interface CrashRecord {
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
  private readonly crashes = new Map<Request, CrashRecord>();
  /** It is `nobody` before a request is run alone, until the steps in flight have ended. */
  private allowed: Request | 'all' | 'nobody' = 'all';

  allows(request: Request): boolean {
    return this.allowed === 'all' || this.allowed === request;
  }

  /** The workers failed while these requests ran. Returns the one that caused it, if that is known. */
  recordCrash(running: readonly Request[]): Request | undefined {
    for (const request of running) {
      if (request === this.allowed) return request;
      this.crashes.set(request, {
        failures: (this.crashes.get(request)?.failures ?? 0) + 1,
        clearedAt: tokensOf(request) + TOKENS_TO_CLEAR * request.openSamples,
      });
    }
    return undefined;
  }

  /** Call before each step is planned. Returns whether `allows` has changed. */
  review(stepsInFlight: number): boolean {
    if (this.crashes.size === 0 && this.allowed === 'all') return false;
    let next: Request | 'all' = 'all';
    for (const [request, { failures, clearedAt }] of this.crashes) {
      if (request.openSamples === 0 || tokensOf(request) >= clearedAt) this.crashes.delete(request);
      else if (failures >= FAILURES_BEFORE_ISOLATION && !request.paused && (next === 'all' || request === this.allowed))
        next = request;
    }
    const before = this.allowed;
    if (next !== before) this.allowed = next === 'all' || stepsInFlight === 0 ? next : 'nobody';
    return this.allowed !== before;
  }
}
