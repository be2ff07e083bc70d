// The whole native interface. Every call blocks its thread.
import type { NamedOperation } from './ops.js';
import type { BufferShape, DeviceBuffer, ExpertLayer, Matrix, MatrixShape, OffloadedExperts } from './tensors.js';

export * from './tensors.js';

/** `count` ranges of `run` bytes, `stride` apart, from `offset` in a file. */
export interface FileSpan {
  readonly offset: number;
  readonly run: number;
  readonly stride: number;
  readonly count: number;
}

/** Bytes of a file which, end to end, are a matrix's rows in order. */
export interface FileSource {
  readonly path: string;
  readonly spans: readonly FileSpan[];
}

/** How much of the buffers a launch covers. */
export interface Extent {
  readonly rows: number;
  readonly outputs: number;
  /** No row's position reaches this. */
  readonly longest: number;
  /** Of a sharded cache: how many pages are gathered, and the first row that reads them. */
  readonly gathered?: { readonly pages: number; readonly from: number } | undefined;
}

export interface Program {
  readonly id: number;
}

export interface MemoryInfo {
  readonly total: number;
  readonly free: number;
}

/** In microseconds of the clock that `process.hrtime` reads. */
export interface OperationTime {
  readonly name: string;
  readonly start: number;
  readonly end: number;
  /** An all-reduce that ran beside other operations. */
  readonly onSideStream: boolean;
}

export interface GraphReport {
  readonly wanted: number;
  readonly captured: number;
  /** The driver's error, where fewer were captured. Steps that have no graph are launched kernel by kernel. */
  readonly failure?: string;
}

/** Where a page of one of a rank's caches lies in a block of the host tier. */
export interface BlockPart {
  readonly buffer: DeviceBuffer;
  /** The rank holds only its shard's pages of it. */
  readonly sharded: boolean;
  /** In bytes: of the first row, and from one row to the next. */
  readonly offset: number;
  readonly stride: number;
  /** In a page of `Shards`. */
  readonly rows: number;
  /** The rank stores each row from this byte on. Absent: the ranks take turns to store whole pages. */
  readonly storedFrom?: number | undefined;
}

/** A rank's part of a snapshot: a row of `buffer`, which lies `offset` bytes into the whole. */
export interface StatePart {
  readonly buffer: DeviceBuffer;
  readonly offset: number;
}

/** Shared memory: the count of copies asked for, the count that this rank has made, and a ring of `PageCopy`. */
export type CopyWords = Readonly<Record<'published' | 'done' | 'queue', Int32Array>>;

export interface CopierOptions extends CopyWords {
  /** The host tier's region. */
  readonly fd: number;
  readonly blockBytes: number;
  readonly parts: readonly BlockPart[];
  readonly stateParts: readonly StatePart[];
  readonly shards: number;
  readonly rank: number;
  readonly ranks: number;
}

/** One rank's back end. */
export interface Device {
  /** Such as "CPU (avx512, 4 threads)", or the GPU's name. */
  describe(): string;
  memory(): MemoryInfo;
  hasInt16Keys(): boolean;
  createBuffer(shape: BufferShape): DeviceBuffer;
  createMatrix(shape: MatrixShape): Matrix;
  /**
   * On a GPU. With `streams`, a launch of over 256 rows reads a copy of its layer's absent experts, which was made while
   * the layer before it ran. That takes twice the largest layer's host memory.
   */
  offloadExperts(options: { layers: readonly ExpertLayer[]; streams: boolean }): OffloadedExperts;
  /** Each pair is an absent expert, and a resident one of its layer with as many units. It comes before later steps. */
  swapExperts(experts: OffloadedExperts, pairs: Int32Array): void;
  /**
   * For each expert, the choices that named it while it was resident, and while it was not, modulo 2^32. They are as of
   * the call before, so no step is waited for. A launch that streams counts none.
   */
  pollExpertCounts(experts: OffloadedExperts, counts: Uint32Array): void;
  /** From an offloaded matrix into an ordinary one of one group. */
  copyUnit(to: Matrix, from: Matrix, unit: number): void;
  /** Frees a buffer. Programs that use it must not run again. */
  release(buffer: DeviceBuffer): void;
  /** Fills whole rows. Values are Int32Array for `i32` and Float32Array for every other format. */
  write(buffer: DeviceBuffer, values: Float32Array | Int32Array, firstRow?: number): void;
  read(buffer: DeviceBuffer, values: Float32Array | Int32Array, firstRow?: number): void;
  /** Fills a matrix from its rows in GGUF's layout. */
  load(matrix: Matrix, source: FileSource | Uint8Array, scales?: Float32Array): void;
  /** Between two buffers, or two matrices, of one shape. */
  copy<T extends DeviceBuffer | Matrix>(to: T, from: T): void;
  /** Checks the operations' shapes and reserves their scratch memory, so that a step allocates nothing. */
  compile(operations: readonly NamedOperation[]): Program;
  /** It holds for later launches and captures. Every rank is given the same. */
  tune(tuning: Tuning): void;
  /**
   * Captures a GPU's graphs for every decoding step of these programs, in place of any earlier ones. Every rank calls it
   * together.
   */
  captureGraphs(programs: readonly Program[]): GraphReport;
  /** Runs a program on what its buffers hold, and waits for it. */
  run(program: Program, extent: Extent): void;
  /**
   * The seconds that one run takes, after `sweep` has been zeroed to empty the cache. A GPU runs the program twice, as a
   * graph, and times the second between two events, so that the host's launching and waiting are left out.
   */
  time(program: Program, extent: Extent, sweep: DeviceBuffer): number;
  /**
   * Starts a step (schema/step.ts) through a program that has `begin_step` and `sample`. The step's
   * words are copied before this returns. At most two steps may await `collect`. A GPU runs a `profiled` step without
   * graphs, and gives the same results. One that `pauses` stops before its sampler, and no other may follow until `resume`.
   */
  submit(program: Program, step: Int32Array, profiled?: boolean, pauses?: boolean): void;
  /** Starts the rest of the paused step, which is given again with its masks filled in. */
  resume(step: Int32Array): void;
  /** Whether the device has done all that it can until `resume` or `collect`. */
  isIdle(): boolean;
  /** Waits for the oldest submitted step, and copies out its results. */
  collect(results: Int32Array): void;
  /** Those of the step that was collected last, if it was profiled. */
  operationTimes(): OperationTime[];
  /** Starts a thread that copies pages beside the steps. The buffers and the words must outlive the device. */
  startCopier(options: CopierOptions): void;
  close(): void;
}

export type CpuIsa = 'portable' | 'avx2' | 'avx512' | 'avx512vnni';

/** The ranks that run one model. Each opens its device with the same region and size. */
export interface ProcessGroupOptions {
  /** From `createRegion(processGroupBytes(size))`. */
  readonly fd: number;
  readonly rank: number;
  readonly size: number;
  /** How long a rank waits for the others, in a collective or a barrier, before it throws. */
  readonly timeoutMs: number;
}

export interface ProcessGroup {
  /** Waits for every rank, and gives each the values of all, in rank order. */
  exchange(value: number): number[];
}

/**
 * How GPUs exchange data. `auto` takes peer memory unless it is broken or slow, else host memory, and times the
 * algorithms and NCCL by size. `peer` and `host` fix the memory, and `push` (one-shot), `two-shot`, `two-level`,
 * `ring` and `nccl` the algorithm.
 */
export const ALL_REDUCE_CHOICES = ['auto', 'peer', 'host', 'push', 'two-shot', 'two-level', 'ring', 'nccl'] as const;
export type AllReduceChoice = (typeof ALL_REDUCE_CHOICES)[number];

/** A GPU's settings that help on one machine and hurt on another. Each is off where it is absent. */
export interface Tuning {
  /** How much of the next weights a one-row all-reduce brings into the L2 cache. Other launches scale it. */
  readonly prefetchBytes?: number | undefined;
  /** What one prefetch is taken to bring: 32, 64 or 128 bytes. */
  readonly prefetchStride?: number | undefined;
  /** Whether a decoding step's kernels may start before the one ahead has ended, from sm_90 on. */
  readonly dependentLaunch?: boolean | undefined;
  /** A step with a prompt's chunk and this many rows runs in halves: one's all-reduce beside the other's compute. */
  readonly overlapRows?: number | undefined;
  /** In place of the probe's choice: for up to 8 rows, and for more than 256. */
  readonly decodeRoute?: 'push' | 'two-shot' | 'two-level' | undefined;
  readonly prefillRoute?: 'two-shot' | 'two-level' | 'ring' | undefined;
}

/** What a CPU rounds activations to, with a scale for each 32, where they meet quantized weights. */
export type CpuOperands = 'float32' | 'int16' | 'int8';

export type DeviceOptions = { readonly tpGroup?: ProcessGroup | undefined } & (
  | {
      readonly kind: 'cpu';
      readonly threads: number;
      readonly operands: CpuOperands;
      /** The best that the processor has, by default. */
      readonly isa?: CpuIsa | undefined;
    }
  | (Tuning & {
      readonly kind: 'cuda';
      readonly ordinal: number;
      /** Whether small steps are captured and replayed as graphs. */
      readonly graphs: boolean;
      /** The same on every rank. Opening the GPUs tests their links, so the ranks open them together. */
      readonly allReduce?: AllReduceChoice | undefined;
      /** Whether ranks read their peers' memory in place of writing to it. By default `auto` and `peer` time both. */
      readonly pull?: boolean | undefined;
      /** NCCL's soname or file. Without one it is not tried. */
      readonly ncclLibrary?: string | undefined;
    })
);

export interface GpuInfo {
  readonly name: string;
  readonly memory: number;
  /** Such as 120. */
  readonly architecture: number;
  readonly multiprocessors: number;
  /** Such as `0000:C1:00.0`. */
  readonly pciAddress: string;
}

export interface Addon {
  /** False in a CPU-only build. */
  readonly hasCuda: boolean;
  /** The instruction sets that this processor runs, best last. */
  readonly cpuIsas: readonly CpuIsa[];
  /** Throws, saying why, when there is no working driver. */
  listGpus(): GpuInfo[];
  /** Bytes read plus bytes written, a second, in copies of `bytes` (under 4 GiB) within a GPU. */
  measureCopyBandwidth(ordinal: number, bytes: number): number;
  openDevice(options: DeviceOptions): Device;
  /** Whole blocks of a GGUF type, decoded plainly. */
  dequantize(type: number, blocks: Uint8Array): Float32Array;
  /** Rounds to float16, as the bytes of an F16 tensor. Throws on a value out of range. */
  toHalves(values: Float32Array): Uint8Array;

  /** Zeroed shared memory with no name, as a file descriptor: it vanishes with its last user, however that ends. */
  createRegion(bytes: number): number;
  /** Maps a whole region of under 2 GiB. Each thread and process maps it for itself. */
  mapRegion(fd: number): ArrayBuffer;
  /** Spins briefly, then sleeps, while `words[index]` is `value`. False means that the time ran out. */
  waitWhile(words: Int32Array, index: number, value: number, timeoutMs: number): boolean;
  /** Wakes every waiter on `words[index]`, in any process. */
  wake(words: Int32Array, index: number): void;

  processGroupBytes(size: number): number;
  joinProcessGroup(options: ProcessGroupOptions): ProcessGroup;
  /** Makes every rank's waits, present and future, throw. */
  abortProcessGroup(fd: number): void;
  /** Confines every thread of this process to these processors. */
  bindToCpus(cpus: Int32Array): void;
  /** Has the kernel kill this process when the thread that started it ends. */
  dieWithParent(): void;
}
