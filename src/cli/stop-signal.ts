import { constants } from 'node:os';

/** The first signal asks for a clean stop, and a later one for the end at once. The reason is the signal's name. */
export function stopSignal(): AbortSignal {
  const controller = new AbortController();
  let firstAt: number | undefined;
  const onTerminal = process.stdout.isTTY || process.stderr.isTTY;
  for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP'] as const) {
    process.on(signal, () => {
      // Node undoes nohup's ignoring of this signal, so it is ignored here wherever the output has no terminal to lose.
      if (signal === 'SIGHUP' && !onTerminal) return;
      firstAt ??= performance.now();
      // One Ctrl-C comes twice under npm, which passes on what the terminal has already sent.
      if (performance.now() - firstAt > 500) process.exit(128 + constants.signals[signal]);
      controller.abort(signal);
    });
  }
  return controller.signal;
}
