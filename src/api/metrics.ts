import type { EngineInfo, EngineReport, FinishedRequest } from '../engine/types.js';
import { declareSeries, MEMORY_KINDS, type MetricsOptions } from '../metrics/catalog.js';
import { SeriesSet } from '../metrics/series.js';

/** Turns the engine's reports into Prometheus series. */
export class Metrics {
  private readonly set: SeriesSet;
  private readonly series: ReturnType<typeof declareSeries>;
  private prefixQueries = 0;
  private prefixHits = 0;

  constructor(options: MetricsOptions) {
    this.set = new SeriesSet({ model_name: options.modelName, engine: '0' });
    this.series = declareSeries(this.set, options);
    this.describeCache(0, 0);
  }

  get contentType(): string {
    return this.set.contentType;
  }

  render(ready: boolean): Promise<string> {
    this.series.ready(Number(ready));
    return this.set.render();
  }

  loaded({ pageSize, cachePages, rankMemory, mostDrafts = 0 }: EngineInfo): void {
    for (let place = 0; place < mostDrafts; place++) this.series.acceptedAt(0, { position: String(place) });
    this.describeCache(pageSize, cachePages);
    for (const [rank, memory] of rankMemory.entries()) {
      for (const kind of MEMORY_KINDS) this.series.memory(memory[kind], { rank: String(rank), kind });
    }
  }

  countRestart(): void {
    this.series.restarts(1);
  }

  record(report: EngineReport): void {
    const { series } = this;
    for (const name of ['running', 'waiting', 'cacheUsage'] as const) series[name](report[name]);
    for (const name of [
      'promptTokens',
      'generatedTokens',
      'preemptions',
      'nonFiniteOutputs',
      'prefixQueries',
      'prefixHits',
    ] as const) {
      if (report[name] > 0) series[name](report[name]);
    }
    this.prefixQueries += report.prefixQueries;
    this.prefixHits += report.prefixHits;
    if (report.prefixQueries > 0) series.hitRate(this.prefixHits / this.prefixQueries);
    for (const { tokens, rankSeconds } of report.steps) {
      series.stepTokens(tokens);
      for (const [rank, seconds] of rankSeconds.entries()) series.stepSeconds(seconds, { rank: String(rank) });
    }
    for (const { checked, accepted } of report.drafts ?? []) {
      series.drafts(1);
      series.draftTokens(checked);
      series.acceptedTokens(accepted);
      for (let place = 0; place < accepted; place++) series.acceptedAt(1, { position: String(place) });
    }
    for (const seconds of report.firstTokenSeconds) series.firstToken(seconds);
    for (const seconds of report.interTokenSeconds) series.interToken(seconds);
    for (const request of report.finished) this.recordFinished(request);
  }

  private describeCache(pageSize: number, pages: number): void {
    const labels = { block_size: String(pageSize), num_gpu_blocks: String(pages) };
    this.set.info('vllm:cache_config_info', "The cache's page size and page count, as labels.", labels);
  }

  private recordFinished(request: FinishedRequest): void {
    const { series } = this;
    const { samples, queueSeconds, prefillSeconds, decodeSeconds } = request;
    for (const { reason, tokens } of samples) {
      series.finished(1, { finished_reason: reason });
      series.requestOutput(tokens);
    }
    const longest = Math.max(0, ...samples.map(({ tokens }) => tokens));
    if (longest > 1) series.perToken(decodeSeconds / (longest - 1));
    series.longestOutput(longest);
    series.requestPrompt(request.promptTokens);
    series.maxTokens(request.maxTokens);
    series.samples(samples.length);
    series.queue(queueSeconds);
    series.prefill(prefillSeconds);
    series.decode(decodeSeconds);
    series.inference(prefillSeconds + decodeSeconds);
    series.total(queueSeconds + prefillSeconds + decodeSeconds);
  }
}
