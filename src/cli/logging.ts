import { SingleBar } from 'cli-progress';
import { type Logger, pino } from 'pino';
import { resolve } from '../flags/flag.js';
import { inUnits } from '../units.js';
import { LOG_FLAGS, type ServeArgs } from './flags/serve-flags.js';

export async function createLogger(
  flags: ServeArgs,
  to: { write(text: string): void },
  isTerminal: boolean,
): Promise<Logger> {
  const { logLevel, logFormat } = resolve(LOG_FLAGS, flags);
  const options = { level: logLevel, base: null };
  if (logFormat === 'json' || (logFormat === 'auto' && !isTerminal)) return pino(options, to);
  const { prettyFactory } = await import('pino-pretty');
  const pretty = prettyFactory({ singleLine: true, translateTime: 'SYS:HH:MM:ss' });
  return pino(options, { write: (line) => to.write(pretty(line)) });
}

const PROGRESS_LINE_SECONDS = 5;

/** A bar on a terminal, and a log line now and then anywhere else. */
export class Progress {
  private bar: SingleBar | undefined;
  private lastLineAt: number = Number.NEGATIVE_INFINITY;
  private complete = false;

  constructor(
    private readonly logger: Logger,
    private readonly activity: string,
    private readonly shown: (amount: number) => string = inUnits,
  ) {}

  update(loaded: number, total: number): void {
    // A restart loads again from nothing.
    if ((this.complete && loaded > 0) || total === 0) return;
    this.complete = loaded >= total;
    if (process.stderr.isTTY) this.draw(loaded, total);
    else if (this.complete || performance.now() - this.lastLineAt >= 1000 * PROGRESS_LINE_SECONDS) {
      this.lastLineAt = performance.now();
      this.logger.info(`${this.activity}: ${Math.floor((100 * loaded) / total)}% (${this.amounts(loaded, total)})`);
    }
  }

  /** Frees the terminal's line for other output. The next update draws the bar again. */
  pause(): void {
    this.bar?.stop();
    this.bar = undefined;
  }

  private amounts(loaded: number, total: number): string {
    return `${this.shown(loaded)} of ${this.shown(total)}`;
  }

  private draw(loaded: number, total: number): void {
    if (!this.bar) {
      const format = `${this.activity} {bar} {percentage}% | {amounts} | {eta_formatted} left`;
      this.bar = new SingleBar({ format, barCompleteChar: '█', barIncompleteChar: '░', barsize: 30, linewrap: true });
      this.bar.start(total, loaded, { amounts: this.amounts(loaded, total) });
    }
    this.bar.update(loaded, { amounts: this.amounts(loaded, total) });
    if (this.complete) this.pause();
  }
}
