export const MIB = 2 ** 20;
export const GIB = 2 ** 30;

export function inUnits(bytes: number): string {
  return bytes >= GIB ? `${(bytes / GIB).toFixed(1)} GiB` : `${(bytes / MIB).toFixed(1)} MiB`;
}
