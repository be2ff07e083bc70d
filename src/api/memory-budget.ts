import type { EngineInfo } from '../engine/types.js';
import { MIB } from '../units.js';
import { ApiError } from './errors.js';

/** What a prompt's token takes, on this thread and the scheduler's. */
export const PROMPT_TOKEN_BYTES = 16;
/** A client that neither sends nor reads for this long has stalled. */
export const STALL_MS = 1000;
/** New requests stop at this share, so that those which run can grow. */
const ADMITTED_SHARE = 0.75;
/** An ordinary request holds less than this share, and is never ended for a new one. */
const HEAVY_SHARE = 1 / 16;

/** What open requests may hold in all: 256 MiB, and a full context for each sequence that may run. */
export const budgetBytes = (info: EngineInfo | undefined): number =>
  256 * MIB + (info ? PROMPT_TOKEN_BYTES * info.maxNumSeqs * info.maxModelLen : 0);

/** One request's part of the budget. */
export interface Lease {
  bytes: number;
  isStalled: boolean;
  /** It is in the engine, so ending it would lose work. */
  hasStarted: boolean;
  /** Ends the request. */
  revoke(error: ApiError): void;
}

/** Counts open requests' bodies, prompts and replies. Past its limit, it ends stalled, large, then unstarted ones. */
export class MemoryBudget {
  private readonly leases = new Set<Lease>();
  private used = 0;

  constructor(private readonly limit: () => number) {}

  open(revoke: Lease['revoke']): Lease {
    const lease = { bytes: 0, isStalled: false, hasStarted: false, revoke };
    this.leases.add(lease);
    return lease;
  }

  close(lease: Lease): void {
    if (this.leases.delete(lease)) this.used -= lease.bytes;
  }

  /** `bytes` is negative for a refund. Any lease may be revoked, this one too. */
  charge(lease: Lease, bytes: number, isNew: boolean): void {
    if (!this.leases.has(lease)) return;
    lease.bytes += bytes;
    this.used += bytes;
    const limit = this.limit();
    const maxBytes = ADMITTED_SHARE * limit;
    const room = isNew ? maxBytes : limit;
    const refuse = (victim: Lease, status: number, message: string): void => {
      this.close(victim);
      victim.revoke(new ApiError({ status, message }));
    };
    if (lease.bytes > maxBytes) {
      const mib = Math.floor(maxBytes / MIB);
      refuse(
        lease,
        400,
        `the request and its reply pass the limit of ${mib} MiB of memory: ask for less, or stream it`,
      );
    }
    while (bytes > 0 && this.used > room && this.leases.has(lease)) {
      const order = (other: Lease): number =>
        other.isStalled ? 3 : other.bytes > HEAVY_SHARE * limit ? 2 : Number(!other.hasStarted && other.bytes > 0);
      let victim = lease;
      for (const other of this.leases)
        if ((order(other) - order(victim) || other.bytes - victim.bytes) > 0) victim = other;
      refuse(victim, 429, `open requests have reached the limit of ${Math.floor(limit / MIB)} MiB of memory`);
    }
  }
}
