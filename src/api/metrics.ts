import { Registry } from 'prom-client';
import { COUNTER_NAMES } from '../engine/counters.js';
import type { EngineInfo, EngineReport, FinishedRequest } from '../engine/types.js';
import { declareSeries, FORMER_NAMES } from '../metrics/catalog.js';
import { scrape } from '../metrics/scrape.js';

interface MetricsOptions {
  readonly modelName: string;
  readonly contextLength: number;
  readonly ranks: number;
}

const MEMORY_KINDS = ['weights', 'cache', 'activations', 'graphs'] as const;

/** Turns the engine's reports into Prometheus series. */
export class Metrics {
  private readonly registry = new Registry();
  readonly contentType: string = this.registry.contentType;
  private readonly series: ReturnType<typeof declareSeries>;
  private prefixQueries = 0;
  private prefixHits = 0;

  /** Every series exists at zero from the start. */
  constructor(private readonly options: MetricsOptions) {
    this.series = declareSeries(this.registry, options.contextLength);
    this.series.acceptedAt.inc({ position: 0 }, 0);
    for (const reason of ['stop', 'length', 'abort', 'error']) this.series.finished.inc({ finished_reason: reason }, 0);
    for (let rank = 0; rank < options.ranks; rank++) {
      this.series.stepSeconds.zero({ rank });
      for (const kind of MEMORY_KINDS) this.series.memory.set({ rank, kind }, 0);
    }
    this.describeCache(0, 0);
  }

  render(ready: boolean): Promise<string> {
    this.series.ready.set(Number(ready));
    return scrape(this.registry, { model_name: this.options.modelName, engine: '0' }, FORMER_NAMES);
  }

  loaded({ pageSize, cachePages, rankMemory, maxDrafts = 0 }: EngineInfo): void {
    for (let position = 0; position < maxDrafts; position++) this.series.acceptedAt.inc({ position }, 0);
    this.describeCache(pageSize, cachePages);
    for (const [rank, memory] of rankMemory.entries()) {
      for (const kind of MEMORY_KINDS) this.series.memory.set({ rank, kind }, memory[kind]);
    }
  }

  countRestart(): void {
    this.series.restarts.inc();
  }

  record(report: EngineReport): void {
    const { series } = this;
    for (const name of ['running', 'waiting', 'cacheUsage', 'hostUsage', 'diskUsage'] as const)
      series[name].set(report[name]);
    for (const name of COUNTER_NAMES) if (report[name] > 0) series[name].inc(report[name]);
    this.prefixQueries += report.prefixQueries;
    this.prefixHits += report.prefixHits;
    if (report.prefixQueries > 0) series.hitRate.set(this.prefixHits / this.prefixQueries);
    for (const { tokens, rankSeconds } of report.steps) {
      series.stepTokens.observe(tokens);
      for (const [rank, seconds] of rankSeconds.entries()) series.stepSeconds.observe({ rank }, seconds);
    }
    if (report.drafts?.length) this.recordDrafts(report.drafts);
    for (const seconds of report.firstTokenSeconds) series.firstToken.observe(seconds);
    for (const seconds of report.interTokenSeconds) series.interToken.observe(seconds);
    for (const request of report.finished) this.recordFinished(request);
  }

  private describeCache(pageSize: number, pages: number): void {
    this.series.cacheInfo.reset();
    this.series.cacheInfo.set({ block_size: pageSize, num_gpu_blocks: pages }, 1);
  }

  /** Summed first, as a counter checks and hashes its labels at every change. */
  private recordDrafts(drafts: NonNullable<EngineReport['drafts']>): void {
    const { series } = this;
    series.drafts.inc(drafts.length);
    series.draftTokens.inc(drafts.reduce((sum, { checked }) => sum + checked, 0));
    for (let position = 0; ; position++) {
      const count = drafts.filter(({ accepted }) => accepted > position).length;
      if (count === 0) return;
      series.acceptedTokens.inc(count);
      series.acceptedAt.inc({ position }, count);
    }
  }

  private recordFinished(request: FinishedRequest): void {
    const { series } = this;
    const { samples, queueSeconds, prefillSeconds, decodeSeconds } = request;
    for (const { reason, tokens } of samples) {
      series.finished.inc({ finished_reason: reason });
      series.requestOutput.observe(tokens);
    }
    const longest = Math.max(0, ...samples.map(({ tokens }) => tokens));
    if (longest > 1) series.perToken.observe(decodeSeconds / (longest - 1));
    series.longestOutput.observe(longest);
    series.requestPrompt.observe(request.promptTokens);
    series.maxTokens.observe(request.maxTokens);
    series.samples.observe(samples.length);
    series.queue.observe(queueSeconds);
    series.prefill.observe(prefillSeconds);
    series.decode.observe(decodeSeconds);
    series.inference.observe(prefillSeconds + decodeSeconds);
    series.total.observe(queueSeconds + prefillSeconds + decodeSeconds);
  }
}
