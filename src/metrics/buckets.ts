// vLLM's bucket bounds, which its dashboards and routers expect.
export const FIRST_TOKEN_SECONDS: readonly number[] = [
  0.001, 0.005, 0.01, 0.02, 0.04, 0.06, 0.08, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10, 20, 40, 80, 160, 640, 2560,
];
export const TOKEN_GAP_SECONDS: readonly number[] = [
  0.01, 0.025, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.75, 1, 2.5, 5, 7.5, 10, 20, 40, 80,
];
export const REQUEST_SECONDS: readonly number[] = [
  0.3, 0.5, 0.8, 1, 1.5, 2, 2.5, 5, 10, 15, 20, 30, 40, 50, 60, 120, 240, 480, 960, 1920, 7680,
];
export const STEP_TOKENS: readonly number[] = [1, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096, 8192, 16384];

/** Octavo's own: fine enough to tell a 5 ms step from a 7 ms one. */
export const STEP_SECONDS: readonly number[] = [
  0.001, 0.002, 0.004, 0.006, 0.008, 0.01, 0.015, 0.02, 0.03, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10,
];

/** 1, 2, 5, 10, 20, 50 and so on, up to `limit`. */
export function oneTwoFive(limit: number): number[] {
  const decades = Array.from({ length: String(limit).length }, (_, power) => 10 ** power);
  return decades.flatMap((decade) => [decade, 2 * decade, 5 * decade]).filter((bound) => bound <= limit);
}
