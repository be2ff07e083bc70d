// How long PCIe takes to carry what all ranks send at once.
export const FABRICS = ['flat', 'two-switch', 'slow-stores'] as const;
export type Fabric = (typeof FABRICS)[number];

export interface Transfer {
  readonly from: number;
  readonly to: number;
  readonly bytes: number;
  readonly by: 'stores' | 'loads' | 'copy';
}

/** Bytes a microsecond, each way. */
const LINK_RATE = 45_000;
/** On `slow-stores`: what one GPU's kernel moves to or from several peers at once. */
const SLOW_RATES = { stores: 2_700, loads: 27_000 };
const GPUS_PER_SWITCH = 4;

export const LINK_LATENCY = 1;

/** In microseconds: the time of the busiest link. */
export function linkTime(fabric: Fabric, transfers: readonly Transfer[]): number {
  const busy = new Map<string, number>();
  const occupy = (link: string, time: number): void => void busy.set(link, (busy.get(link) ?? 0) + time);
  const switchOf = (gpu: number): number => Math.floor(gpu / GPUS_PER_SWITCH);
  for (const { from, to, bytes, by } of transfers) {
    occupy(`from ${from}`, bytes / LINK_RATE);
    occupy(`to ${to}`, bytes / LINK_RATE);
    if (fabric !== 'flat' && switchOf(from) !== switchOf(to)) occupy(`switch ${switchOf(from)}`, bytes / LINK_RATE);
    if (fabric !== 'slow-stores' || by === 'copy') continue;
    const hasOtherPeers = transfers.some((other) => other.by === by && other.from === from && other.to !== to);
    if (by === 'loads') occupy(`loads of ${to}`, bytes / SLOW_RATES.loads);
    else if (hasOtherPeers) occupy(`stores of ${from}`, bytes / SLOW_RATES.stores);
  }
  return Math.max(0, ...busy.values());
}
