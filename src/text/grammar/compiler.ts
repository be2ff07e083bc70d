import { LRUCache } from 'lru-cache';
import { TaskPool } from '../task-pool.js';
import type { Compilation } from './compile.js';
import { type Grammar, refusal } from './grammar.js';

const CACHED_GRAMMARS = 1024;
const CACHED_CHARACTERS: number = 16 << 20;

/** Translates grammars into Lark on threads that hold no matcher, and remembers the latest. */
export class Compiler {
  private readonly tasks: TaskPool<string, Compilation>;
  private readonly cache = new LRUCache<string, Compilation>({
    max: CACHED_GRAMMARS,
    maxSize: CACHED_CHARACTERS,
    sizeCalculation: ({ lark }, json) => Math.min(CACHED_CHARACTERS, lark.length + json.length),
  });
  /** The samples and prompts of a request share its grammar, which is written out once for all of them. */
  private readonly texts = new WeakMap<Grammar, string>();
  private readonly running = new Map<string, { readonly done: Promise<Compilation>; readonly signal: AbortSignal }>();

  constructor(seconds: number) {
    this.tasks = new TaskPool('dist/text/grammar/compile-thread.js', seconds, (limit) =>
      refusal(`compiling it passes the limit of ${limit}`),
    );
  }

  /** Rejects with a `UserError` if the grammar is at fault. Aborting `signal` stops the work. */
  async compile(grammar: Grammar, signal: AbortSignal): Promise<Compilation> {
    const json = this.texts.get(grammar) ?? JSON.stringify(grammar);
    this.texts.set(grammar, json);
    // Requests with one grammar wait for the first of them, and the next takes over if that one leaves.
    for (let first = this.running.get(json); first; first = this.running.get(json)) {
      const { done, signal: its } = first;
      await done.catch((error: unknown) => {
        if (!its.aborted) throw error;
      });
    }
    const cached = this.cache.get(json);
    if (cached !== undefined) return cached;
    const done = this.tasks
      .run(json, signal)
      .then((compilation) => {
        this.cache.set(json, compilation);
        return compilation;
      })
      .finally(() => this.running.delete(json));
    this.running.set(json, { done, signal });
    return done;
  }
}
