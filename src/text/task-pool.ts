// For work on users' schemas and text that nothing but a deadline bounds.
import { once } from 'node:events';
import { closeSync, openSync } from 'node:fs';
import { createContext, Script } from 'node:vm';
import pLimit, { type LimitFunction } from 'p-limit';
import { Piscina } from 'piscina';
import { threadStartError, UserError } from '../errors.js';
import { packagePath } from '../package-root.js';

/** A task that takes longer starts again in the slow lane, so that slow tasks hold up only each other. */
const QUICK_MS = 1000;
const THREADS = 2;
const HEAP_MB = 256;
const IDLE_MS = 600_000;

export interface Task<Input> {
  readonly input: Input;
  readonly ms: number;
}
export type Outcome<Output> =
  { readonly output: Output } | { readonly userError: string } | { readonly passed: string };

const [script, context] = [new Script('run()'), createContext()];

/** A script's timeout takes an event loop, and Node aborts the process if that finds no descriptors. This throws first. */
function requireDescriptors(): void {
  const opened: number[] = [];
  try {
    while (opened.length < 8) opened.push(openSync('/dev/null', 'r'));
  } finally {
    for (const descriptor of opened) closeSync(descriptor);
  }
}

/** `undefined` if `work` takes longer. A script's timeout is the one way to stop a regex or WebAssembly and go on. */
export function within<Output>(ms: number, work: () => Output): { readonly output: Output } | undefined {
  requireDescriptors();
  context.run = work;
  try {
    return { output: script.runInContext(context, { timeout: ms }) };
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === 'ERR_SCRIPT_EXECUTION_TIMEOUT') return undefined;
    throw error;
  }
}

/** Makes the default export of a pool's module. */
export function serveTasks<Input, Output>(work: (input: Input) => Output): (task: Task<Input>) => Outcome<Output> {
  return ({ input, ms }) => {
    try {
      return within(ms, () => work(input)) ?? { passed: `${ms / 1000} seconds` };
    } catch (error) {
      if (error instanceof UserError) return { userError: error.message };
      throw error;
    }
  };
}

/** Threads with one deadline. Piscina's own queue is not used: it strands its tasks when the threads end. */
class Lane<Input, Output> {
  readonly threads: Piscina<Task<Input>, Outcome<Output>>;
  private readonly limit: LimitFunction = pLimit(THREADS);

  constructor(
    options: ConstructorParameters<typeof Piscina>[0],
    private readonly ms: number,
  ) {
    this.threads = new Piscina(options);
    this.threads.on('error', () => {});
  }

  run(input: Input, signal: AbortSignal): Promise<Outcome<Output>> {
    return this.limit(async () => {
      signal.throwIfAborted();
      const ended = new AbortController();
      const failed = once(this.threads, 'error', { signal: ended.signal }).then(([error]) =>
        Promise.reject(threadStartError(error)),
      );
      const task = this.threads.run({ input, ms: this.ms }, { signal: AbortSignal.any([signal, ended.signal]) });
      return Promise.race([task, failed]).finally(() => ended.abort());
    });
  }
}

/** Threads start on demand. */
export class TaskPool<Input, Output> {
  private readonly lanes: readonly Lane<Input, Output>[];

  /** `pastLimit` makes the error for a task that passes a limit, such as "20 seconds". */
  constructor(
    module: string,
    seconds: number,
    private readonly pastLimit: (limit: string) => Error,
  ) {
    const options = {
      filename: packagePath(module),
      // The module is compiled already, and a loader of the main thread's would turn it into CommonJS.
      execArgv: [],
      minThreads: 0,
      maxThreads: THREADS,
      idleTimeout: IDLE_MS,
      resourceLimits: { maxOldGenerationSizeMb: HEAP_MB },
    };
    this.lanes = [QUICK_MS, 1000 * seconds].map((ms) => new Lane(options, ms));
  }

  /** Aborting `signal` ends the task at once. */
  async run(input: Input, signal: AbortSignal): Promise<Output> {
    let limit = '';
    for (const lane of this.lanes) {
      const outcome = await lane.run(input, signal).catch((error: NodeJS.ErrnoException) => {
        throw error.code === 'ERR_WORKER_OUT_OF_MEMORY' ? this.pastLimit(`${HEAP_MB} MiB of memory`) : error;
      });
      if ('output' in outcome) return outcome.output;
      if ('userError' in outcome) throw new UserError(outcome.userError);
      limit = outcome.passed;
    }
    throw this.pastLimit(limit);
  }

  async close(): Promise<void> {
    await Promise.all(this.lanes.map(({ threads }) => threads.destroy()));
  }
}
