import type { Logger } from 'pino';
import type { EngineReport } from '../engine/types.js';

const INTERVAL_MS = 10_000;
const ZERO = {
  promptTokens: 0,
  generatedTokens: 0,
  preemptions: 0,
  prefixQueries: 0,
  prefixHits: 0,
  checked: 0,
  accepted: 0,
};

const rounded = (value: number): number => Math.round(10 * value) / 10;
const percent = (part: number, whole: number): number | undefined =>
  whole > 0 ? rounded((100 * part) / whole) : undefined;

/** While there is work, logs a line about each interval of it. */
export class StatsLog {
  private sums = { ...ZERO };
  private last: EngineReport | undefined;
  private timer: NodeJS.Timeout | undefined;
  private since = 0;
  /** Of the latest interval that had a prompt. */
  private hitRate = 0;

  constructor(private readonly logger: Logger) {}

  record(report: EngineReport): void {
    this.last = report;
    const { sums } = this;
    for (const name of ['promptTokens', 'generatedTokens', 'preemptions', 'prefixQueries', 'prefixHits'] as const)
      sums[name] += report[name];
    for (const { checked, accepted } of report.drafts ?? []) {
      sums.checked += checked;
      sums.accepted += accepted;
    }
    if (!this.timer && report.running + report.waiting + report.steps.length > 0) this.startInterval();
  }

  close(): void {
    clearTimeout(this.timer);
  }

  private startInterval(): void {
    this.since = performance.now();
    this.timer = setTimeout(() => this.write(), INTERVAL_MS).unref();
  }

  private write(): void {
    const { sums } = this;
    const { running, waiting, cacheUsage } = this.last as EngineReport;
    const seconds = (performance.now() - this.since) / 1000;
    this.hitRate = percent(sums.prefixHits, sums.prefixQueries) ?? this.hitRate;
    const fields = {
      // What the prefix cache held was not computed.
      promptTokensPerSecond: rounded(Math.max(0, sums.promptTokens - sums.prefixHits) / seconds),
      outputTokensPerSecond: rounded(sums.generatedTokens / seconds),
      running,
      waiting,
      cacheUsagePercent: percent(cacheUsage, 1),
      prefixHitPercent: this.hitRate,
      preemptions: sums.preemptions || undefined,
      draftAcceptancePercent: percent(sums.accepted, sums.checked),
    };
    this.logger.info(fields, 'engine stats');
    this.sums = { ...ZERO };
    this.timer = undefined;
    if (running + waiting > 0) this.startInterval();
  }
}
