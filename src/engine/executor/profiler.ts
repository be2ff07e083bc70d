import { createReadStream, createWriteStream, mkdirSync } from 'node:fs';
import { readdir, rm } from 'node:fs/promises';
import { join, resolve } from 'node:path';
import { pipeline } from 'node:stream/promises';
import { createGzip } from 'node:zlib';
import { INCOMPLETE } from '../../channel/trace-part.js';
import { messageOf, UserError } from '../../errors.js';
import type { Command } from '../thread/protocol.js';
import type { EngineObserver, EngineProfiler, ProfilePlan } from '../types.js';

async function* joined(paths: readonly string[]): AsyncGenerator<string | Buffer> {
  yield '{"traceEvents":[{"ph":"M","name":"process_name","pid":0,"args":{"name":"octavo"}}';
  for (const path of paths) yield* createReadStream(path);
  yield '\n]}\n';
}

export class Profiler implements EngineProfiler {
  /** Settles `trace` when the scheduler has recorded its last step. */
  private recording: { resolve(): void; reject(error: unknown): void } | undefined;
  private isBusy = false;
  private trace: Promise<string> | undefined;

  constructor(
    private readonly plan: ProfilePlan,
    private readonly ranks: number,
    private readonly send: (command: Command) => void,
    private readonly observer: EngineObserver,
  ) {}

  start(): void {
    if (this.isBusy) throw new UserError('a profile is already being recorded');
    try {
      mkdirSync(this.plan.partsFolder, { recursive: true });
    } catch (error) {
      throw new Error(`cannot write a profile to ${this.plan.folder}: ${messageOf(error)}`);
    }
    this.isBusy = true;
    this.trace = this.record();
    this.trace.then(
      (path) => this.observer.notice('info', `the profile is ${path}`),
      (error: unknown) => this.observer.notice('warn', messageOf(error)),
    );
  }

  /** Gives the trace's path. The profile may have ended by itself. */
  stop(): Promise<string> {
    if (!this.trace) throw new UserError('no profile has been started');
    if (this.recording) this.send({ type: 'stop profile' });
    return this.trace;
  }

  /** From the scheduler. */
  recorded(): void {
    this.recording?.resolve();
    this.recording = undefined;
  }

  abandon(cause: Error): void {
    this.recording?.reject(cause);
    this.recording = undefined;
  }

  private async record(): Promise<string> {
    const { folder, partsFolder, gzip } = this.plan;
    const stamp = new Date().toISOString().replaceAll(':', '-');
    const path = resolve(folder, `octavo-${stamp}-${process.pid}.trace.json${gzip ? '.gz' : ''}`);
    try {
      await new Promise<void>((done, fail) => {
        this.recording = { resolve: done, reject: fail };
        this.send({ type: 'start profile', plan: this.plan });
      });
      const parts = await readdir(partsFolder);
      if (parts.some((part) => part.endsWith(INCOMPLETE)) || (parts.length > 0 && parts.length <= this.ranks))
        throw new Error('a part of it could not be written');
      const events = joined(parts.map((part) => join(partsFolder, part)));
      await (gzip
        ? pipeline(events, createGzip(), createWriteStream(path))
        : pipeline(events, createWriteStream(path)));
      return path;
    } catch (error) {
      await rm(path, { force: true });
      throw new Error(`the profile was not written to ${folder}: ${messageOf(error)}`);
    } finally {
      await rm(partsFolder, { recursive: true, force: true });
      this.isBusy = false;
    }
  }
}
