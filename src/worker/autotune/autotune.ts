// Times a loaded model's first layers under each candidate setting, and then its whole steps. Every rank runs this
// together, and all go by rank 0's clock.
import type { Device, Extent, ProcessGroup, Program, Tuning } from '../../addon/types.js';
import { StepHeader } from '../../channel/layout.js';
import { defaultOutput, StepWriter } from '../../channel/step-writer.js';
import { Noise } from '../../checks/noise.js';
import { forward } from '../../model/forward.js';
import { cacheShardsOf } from '../../model/memory.js';
import { type AutotuneRequest, type RankSettings, type StepTimes, type Tuned, tpRankOf } from '../rank-types.js';
import type { Shard } from '../shard.js';
import { chooseTuning, type Timer } from './choose.js';

/** Enough to get past the dense layers, and to read more than an L2 cache holds. */
const LAYERS = 8;
const CONTEXT = 8192;
const [DECODE_ROUNDS, STEP_ROUNDS] = [7, 3];
const STEP_ROWS = [1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 128, 256];
/** All of the tuning takes about as long as this many one-row runs of those layers. */
const RUNS = 4000;
/** The search stops at this share of the time, and leaves the rest to the graphs and the whole steps. */
const SEARCH_SHARE = 0.6;

class Tuner implements Timer {
  private readonly started = performance.now();
  private readonly noise = new Noise(1);
  private readonly writer: StepWriter;
  private readonly words: Int32Array;
  private readonly results: Int32Array;
  private readonly layers: Program;
  private readonly gatheringLayers: Program | undefined;
  private readonly context: number;
  private deadline: number;

  constructor(
    private readonly settings: RankSettings,
    private readonly request: AutotuneRequest,
    private readonly tpGroup: ProcessGroup,
    private readonly device: Device,
    private readonly shard: Shard,
  ) {
    const { limits, logprobsMode } = settings;
    const { model, plan, tensors, rank } = shard;
    this.writer = new StepWriter(limits);
    this.words = new Int32Array(limits.stepWords);
    this.results = new Int32Array(limits.resultWords);
    this.context = Math.min(CONTEXT, limits.length, rank.summary.cachePages * limits.pageSize);
    this.deadline = SEARCH_SHARE * request.seconds;
    const cut = { ...model, network: { ...model.network, layers: model.network.layers.slice(0, LAYERS) } };
    const sparse = this.context > (model.topK ?? this.context);
    const pass = {
      pageSize: limits.pageSize,
      logprobsMode,
      sparse,
      shards: cacheShardsOf(model, tpRankOf(settings), limits.dcp),
    };
    this.layers = device.compile(forward(cut, plan, tensors, pass));
    this.gatheringLayers = pass.shards && device.compile(forward(cut, plan, tensors, { ...pass, gathers: true }));
  }

  tune(): Tuned | undefined {
    const { request, device, settings, context } = this;
    const padding = (): void => device.run(this.layers, { rows: 1, outputs: 1, longest: 1 });
    if (RUNS * this.median(1, () => secondsOf(padding)) > request.seconds) return undefined;
    const rows = Math.min(settings.limits.rows, context);
    this.mapPages(0);
    for (let end = rows; end <= context; end += rows) this.runLayers(this.encode(1, rows, end));
    const tuning = chooseTuning(request.defaults, request.open, rows, this);
    device.tune(tuning);
    this.shard.captureGraphs();
    this.deadline = request.seconds;
    // With experts offloaded, a step's time follows the traffic.
    const stepTimes = (settings.draftBlock || settings.lookup) && !this.shard.offload ? this.timeSteps() : undefined;
    return { tuning, stepTimes, seconds: this.elapsed };
  }

  readonly decode = (tuning: Tuning): number => {
    const { device, settings, context } = this;
    // A step that verifies drafts has a few rows.
    const rows = Math.min(settings.draftBlock || settings.lookup ? 3 : 1, settings.limits.outputs, context);
    const extent: Extent = { rows, outputs: rows, longest: context };
    device.tune(tuning);
    this.runLayers(this.encode(1, rows, context, rows));
    // The layers empty the cache themselves, so any buffer will do as the sweep.
    return this.median(DECODE_ROUNDS, () => device.time(this.layers, extent, this.shard.tensors.buffer('partial')));
  };

  prefill(tuning: Tuning, rows: number): number {
    this.device.tune(tuning);
    const step = this.encode(1, rows, this.context);
    return this.median(STEP_ROUNDS, () => secondsOf(() => this.runLayers(step)));
  }

  private get elapsed(): number {
    return (performance.now() - this.started) / 1000;
  }

  /** After a run that warms up. */
  private median(rounds: number, time: () => number): number {
    const ofRankZero = (value: number): number => this.tpGroup.exchange(value)[0] as number;
    if (ofRankZero(this.elapsed) > this.deadline) return Number.POSITIVE_INFINITY;
    const [, ...times] = Array.from({ length: 1 + rounds }, time);
    return ofRankZero(times.sort((a, b) => a - b)[rounds >> 1] as number);
  }

  /** A draft pass's time is half of what two add. */
  private timeSteps(): StepTimes[] | undefined {
    const { limits } = this.settings;
    const end = this.context - 2;
    const time = (step: Int32Array): number =>
      this.median(STEP_ROUNDS, () =>
        secondsOf(() => {
          this.shard.rank.submit(step);
          this.device.collect(this.results);
        }),
      );
    const sizes = STEP_ROWS.filter((rows) => rows <= Math.min(limits.outputs, limits.sequences));
    for (let sequence = 1; sequence < (sizes.at(-1) ?? 0); sequence++) this.mapPages(sequence);
    const all = sizes.map((rows) => {
      const trunk = time(this.encode(rows, 1, end));
      return { rows, trunk, draft: Math.max(0, time(this.encode(rows, 1, end, 1, 2)) - trunk) / 2 };
    });
    return all.length > 1 && all.every(({ draft }) => Number.isFinite(draft)) ? all : undefined;
  }

  /** All sequences get the same pages. No result is kept, and a request writes a slot before it reads it. */
  private mapPages(sequence: number): void {
    for (let page = 0; page * this.settings.limits.pageSize < this.context; page++)
      this.writer.addPage(sequence, page, page);
    this.runLayers(this.encode(1, 1, 1));
  }

  /** Each sequence has `rows` rows that end at `end`, of which the last `outputs` are sampled. */
  private encode(sequences: number, rows: number, end: number, outputs: number = 1, drafts: number = 0): Int32Array {
    const { writer, words } = this;
    for (let sequence = 0; sequence < sequences; sequence++) {
      for (let position = end - rows; position < end; position++) {
        const row = writer.addRow(this.noise.below(this.shard.model.config.vocabularySize), position, sequence);
        if (position >= end - outputs) writer.addOutput(row, defaultOutput());
      }
      if (drafts > 0) writer.addDraft(0, drafts, true);
    }
    const pages = Array.from({ length: Math.ceil(end / this.settings.limits.pageSize) }, (_, page) => page);
    if (this.gatheringLayers && rows > outputs) writer.gather(pages, 0);
    return words.slice(0, writer.finish(words));
  }

  private runLayers(step: Int32Array): void {
    const gathering = step[StepHeader.gatherCount] === 0 ? undefined : this.gatheringLayers;
    this.device.submit(gathering ?? this.layers, step);
    this.device.collect(this.results);
  }
}

function secondsOf(work: () => void): number {
  const start = performance.now();
  work();
  return (performance.now() - start) / 1000;
}

/** Leaves the device tuned. Undefined means that it is too slow to be timed in the time allowed. */
export const autotune = (...args: ConstructorParameters<typeof Tuner>): Tuned | undefined => new Tuner(...args).tune();
