// The package's exports, for running the server inside another Node program.
import { parseFlags } from './cli/flags/parse.js';
import { LogSink } from './cli/log-sink.js';
import { serve } from './cli/serve.js';

export { UserError } from './errors.js';

/** What is absent has the default that `octavo serve` gives it. */
export interface ServerOptions {
  /** A GGUF file, any part of one, their folder, or a hub name. The demo model by default. */
  readonly model?: string | undefined;
  readonly tensorParallelSize?: number | undefined;
  readonly device?: 'auto' | 'cuda' | 'cpu' | undefined;
  readonly dtype?: 'auto' | 'float16' | 'bfloat16' | 'float32' | 'int8' | undefined;
  readonly host?: string | undefined;
  /** 0 takes any free port. */
  readonly port?: number | undefined;
  /** Any other flags of `octavo serve`, word by word. */
  readonly flags?: readonly string[] | undefined;
  /** Gives up the start, or stops the server. */
  readonly signal?: AbortSignal | undefined;
}

export interface Server {
  readonly url: string;
  /** Resolves once the server has stopped, and rejects if it stops because its engine has died. */
  readonly closed: Promise<void>;
  /** Stops as SIGTERM stops the command, and resolves when no worker is left. */
  close(): Promise<void>;
}

/** Resolves once the model is loaded and the port answers. Rejects with a `UserError` for what the caller can fix. */
export async function createServer(options: ServerOptions = {}): Promise<Server> {
  const { model, tensorParallelSize: tp, device, dtype, host, port, flags = [], signal } = options;
  const named = Object.entries({ model, tp, device, dtype, host, port }).filter(([, value]) => value !== undefined);
  const parsed = parseFlags([...named.map(([name, value]) => `--${name}=${value}`), ...flags]);
  signal?.throwIfAborted();
  const stop = new AbortController();
  const abort = (): void => stop.abort('SIGTERM');
  signal?.addEventListener('abort', abort);
  return new Promise((resolve, reject) => {
    const close = (): Promise<void> => {
      abort();
      return closed.catch(() => {});
    };
    const output = new LogSink(1);
    const closed = serve(parsed, stop.signal, output, (url) => resolve({ url, closed, close })).finally(() => {
      signal?.removeEventListener('abort', abort);
      return output.close();
    });
    // After the start, neither of these has any effect.
    closed.then(() => reject(signal?.reason), reject);
  });
}
