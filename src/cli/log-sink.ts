import { setTimeout as sleep } from 'node:timers/promises';
import sonicBoom from 'sonic-boom';
import { MIB } from '../units.js';

const FLUSH_MS = 1000;

/** Writes off the event loop. What a full disk or an unread pipe does not take is kept up to 1 MiB, and then dropped. */
export class LogSink {
  /** Told how many lines were dropped, once writing works again. */
  recovered = (_dropped: number): void => {};
  private readonly stream: sonicBoom.SonicBoom;
  private dropped = 0;
  private isWriting = false;
  private isClosed = false;

  constructor(fd: number) {
    this.stream = new sonicBoom.SonicBoom({ fd, maxLength: MIB, retryEAGAIN: () => !this.isClosed });
    this.stream.on('error', () => {
      this.isWriting = false;
    });
    this.stream.on('drop', () => {
      this.dropped++;
      // After an error, only a write that is taken makes it try again.
      this.stream.write('');
    });
    this.stream.on('drain', () => {
      const { dropped } = this;
      [this.dropped, this.isWriting] = [0, false];
      if (dropped > 0) this.recovered(dropped);
    });
  }

  write(text: string): void {
    this.isWriting = true;
    this.stream.write(text);
  }

  /** False if a write is stuck in the kernel. Its thread then keeps the process from exiting. */
  async close(): Promise<boolean> {
    for (let waited = 0; this.isWriting && waited < 2 * FLUSH_MS; waited += 10) {
      this.isClosed = waited >= FLUSH_MS;
      await sleep(10);
    }
    this.isClosed = true;
    return !this.isWriting;
  }
}
