import { readFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import type * as Exports from '@mlc-ai/web-xgrammar';
import type { GrammarCompiler, GrammarMatcher, Grammar as NativeGrammar } from '@mlc-ai/web-xgrammar';

export type { GrammarCompiler, GrammarMatcher, NativeGrammar };

/** One WebAssembly instance. After it has thrown, it must not be used again. */
export interface Xgrammar {
  readonly api: typeof Exports;
  /** Why it last threw: the library prints the reason and throws a bare abort. */
  reason(): string | undefined;
}

/** The package is a CommonJS bundle that calls itself a module, so `import` cannot load it. */
export function loadXgrammar(): Xgrammar {
  const require = createRequire(import.meta.url);
  const filename = require.resolve('@mlc-ai/web-xgrammar');
  let reason: string | undefined;
  const note = (line: string): void => {
    if (line.startsWith('[FATAL]')) reason = line.replace(/^.*?\.(cc|h):\d+: (Check failed: .*? is false: )?/, '');
  };
  const api = {} as typeof Exports;
  const body = new Function('exports', 'module', 'require', '__filename', 'console', readFileSync(filename, 'utf8'));
  body(api, {}, require, filename, { log: note, error: note });
  return { api, reason: () => reason?.slice(0, 300) };
}
