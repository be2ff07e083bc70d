import { type MessagePort, receiveMessageOnPort } from 'node:worker_threads';
import { COPY_QUEUE_LENGTH } from '../../channel/layout.js';
import { Ring } from '../../channel/ring.js';
import { SchedulerEnd } from '../../channel/scheduler-end.js';
import { traceClock } from '../../channel/trace-part.js';
import { messageOf, UserError } from '../../errors.js';
import { ZERO_COUNTERS } from '../counters.js';
import { disposeOf } from '../scheduler/constraint-state.js';
import type { Tier } from '../scheduler/offload/tier.js';
import { Scheduler } from '../scheduler/scheduler.js';
import type { ScheduledRequest } from '../scheduler/types.js';
import type { Constraint, ConstraintFactory } from '../types.js';
import { BatchWriter } from './batch-writer.js';
import { type BatchHeader, type Command, HEADER_FIELDS, type Notice, type ThreadSettings } from './protocol.js';
import { StepTracer } from './step-tracer.js';

/** The longest that this thread's event loop is blocked, and the same while a constraint or a copy is being made. */
const WAIT_MS = 1000;
const WAIT_WHILE_PREPARING_MS = 2;

/**
 * A step's masks are made while its forward pass runs. The loop polls this often for the end of that pass, and then
 * discards the sample of a constraint that is still busy. While nothing else could run, it waits this many more polls.
 */
const MASK_POLL_MS = 3;
const POLLS_WHILE_ALONE = 30;

/** Commands are interleaved with steps, so that a burst of them does not leave the devices idle. */
const COMMANDS_PER_ITERATION = 256;

const usageOf = (tier: Tier | undefined): number => (tier ? tier.fullCount / tier.size : 0);

/**
 * Runs the scheduler against the ring. While a step is in flight it sleeps on the ring's doorbell, a futex that ranks
 * and the main thread both wake. With none in flight it idles in the event loop, and uses no CPU.
 */
export class SchedulerLoop {
  /** Absent while the workers are restarted. */
  private channel: SchedulerEnd | undefined;
  private readonly batch = new BatchWriter((id, error) => this.fail(id, error));
  private readonly scheduler: Scheduler;
  /** Requests whose constraints are being made, with the commands that came for them meanwhile. */
  private readonly preparing = new Map<number, { readonly commands: (() => void)[]; readonly work: AbortController }>();
  private maskTimer: NodeJS.Timeout | undefined;
  /** How many polls have found the ranks idle, waiting for the last step's masks. */
  private idlePolls = 0;
  /** Present while a profile is recorded. */
  private tracer: StepTracer | undefined;
  private copyTimer: NodeJS.Timeout | undefined;
  private isFlushing = false;
  private iterationQueued = false;
  private changed = false;

  constructor(
    private readonly settings: ThreadSettings,
    private readonly port: MessagePort,
    private readonly makeConstraint: ConstraintFactory | undefined,
  ) {
    this.channel = this.openChannel(settings.ringFd);
    this.scheduler = new Scheduler(settings.scheduler, this.batch, () => this.queueIteration());
  }

  start(): void {
    this.port.on('message', (command: Command) => {
      this.handle(command);
      this.queueIteration();
    });
    this.post({ type: 'ready' });
  }

  private openChannel(ringFd: number): SchedulerEnd {
    const { scheduler, ranks } = this.settings;
    return new SchedulerEnd(new Ring(ringFd, { ...scheduler.limits, ranks }), scheduler.limits);
  }

  private queueIteration(): void {
    if (this.iterationQueued) return;
    this.iterationQueued = true;
    setImmediate(this.iterate);
  }

  private readonly iterate = (): void => {
    this.iterationQueued = false;
    const { channel } = this;
    const doorbell = channel?.doorbell ?? 0;
    const drained = this.advance();
    if (drained && !this.iterationQueued && channel && channel === this.channel && this.awaitsResults) {
      channel.wait(doorbell, this.preparing.size + channel.copies.inFlight > 0 ? WAIT_WHILE_PREPARING_MS : WAIT_MS);
      // Answer the ranks before yielding to the event loop, since they are waiting.
      this.advance();
    }
    if (this.awaitsResults) this.queueIteration();
    else if (this.channel?.copies.inFlight) this.copyTimer ??= setTimeout(this.pollCopies, 1);
  };

  private readonly pollCopies = (): void => {
    this.copyTimer = undefined;
    if (!this.channel?.closed) this.queueIteration();
  };

  private get awaitsResults(): boolean {
    const { channel } = this;
    return channel !== undefined && channel.inFlight > 0 && !channel.closed && !this.awaitsConstraints;
  }

  /** The only step in flight lacks masks. Constraints answer through the event loop, so it must not be blocked. */
  private get awaitsConstraints(): boolean {
    return this.scheduler.awaitsMasks && this.channel?.inFlight === 1;
  }

  /** Takes commands and results, plans what it can, and reports. Returns whether no command is left. */
  private advance(): boolean {
    const drained = this.takeCommands();
    if (this.channel && !this.channel.closed) this.exchangeSteps(this.channel);
    this.sendDiskJobs();
    const events = this.scheduler.cache.kvEvents?.take();
    if (events?.length) this.post({ type: 'kv events', events });
    if (this.changed || this.batch.hasRecords) this.sendBatch();
    if (this.tracer?.isDone) {
      this.tracer = undefined;
      this.post({ type: 'profiled' });
    }
    return drained;
  }

  private exchangeSteps(channel: SchedulerEnd): void {
    const { scheduler, tracer } = this;
    const now = (): number => (tracer ? traceClock() : 0);
    for (let results = channel.oldestResults(); results; results = channel.oldestResults()) {
      const start = now();
      this.batch.step(results.rowCount, this.settings.ranks, this.secondsOf);
      const traffic = channel.oldestTraffic();
      if (traffic) scheduler.noteExpertTraffic(traffic);
      scheduler.complete(results);
      channel.retire();
      tracer?.completed(start);
    }
    const { offloader } = scheduler.cache;
    for (const ok of channel.copies.retire()) {
      offloader?.finishCopy(ok);
      this.changed = true;
    }
    if (scheduler.awaitsMasks) this.sendMasks(channel);
    for (let start = now(), plan = scheduler.schedule(); plan; start = now(), plan = scheduler.schedule()) {
      const { running, waiting } = scheduler.queues;
      const masks = scheduler.masksAreReady ? scheduler.takeMasks() : undefined;
      const sizes = { tokens: plan.rows, outputs: plan.outputs, running: running.size, waiting: waiting.size };
      channel.publish(plan, masks, tracer?.planned(start, sizes));
      this.changed = true;
    }
    if (channel.inFlight === 1) channel.settle();
    if (offloader?.isBusy) channel.copies.publish(offloader.takeCopies(COPY_QUEUE_LENGTH - channel.copies.inFlight));
    if (this.awaitsConstraints) this.maskTimer ??= setTimeout(() => this.pollMasks(), MASK_POLL_MS);
  }

  private sendDiskJobs(): void {
    const { offloader } = this.scheduler.cache;
    const jobs = offloader?.disk?.takeJobs();
    if (jobs?.length) this.post({ type: 'disk', jobs });
    if (!this.isFlushing || offloader?.isBusy) return;
    this.isFlushing = false;
    this.post({ type: 'flushed' });
  }

  private sendMasks(channel: SchedulerEnd): void {
    const { scheduler, idlePolls } = this;
    const isOverdue = idlePolls > 0 && (idlePolls > POLLS_WHILE_ALONE || scheduler.hasOtherWork);
    if (!isOverdue && !scheduler.masksAreReady) return;
    channel.publishMasks(scheduler.takeMasks());
    this.stopPolling();
  }

  private pollMasks(): void {
    this.maskTimer = undefined;
    if (this.channel?.ranksAreIdle) this.idlePolls++;
    this.queueIteration();
  }

  private stopPolling(): void {
    clearTimeout(this.maskTimer);
    this.maskTimer = undefined;
    this.idlePolls = 0;
  }

  private readonly secondsOf = (rank: number): number => (this.channel as SchedulerEnd).oldestSeconds(rank);

  private takeCommands(): boolean {
    for (let count = 0; count < COMMANDS_PER_ITERATION; count++) {
      const received = receiveMessageOnPort(this.port);
      if (!received) return true;
      this.handle(received.message as Command);
    }
    return false;
  }

  private handle(command: Command): void {
    const { scheduler } = this;
    this.changed = true;
    if (command.type === 'reset') {
      // Jobs that were made before must not follow the deleting of the files.
      this.sendDiskJobs();
      scheduler.cache.forgetPrefixes();
      this.post({ type: 'reset' });
    } else if (command.type === 'disk') {
      scheduler.cache.offloader?.disk?.finish(command.id, command.ok);
    } else if (command.type === 'flush') {
      this.isFlushing = true;
    } else if (command.type === 'start profile') {
      this.tracer = new StepTracer(command.plan, this.channel?.inFlight ?? 0);
    } else if (command.type === 'stop profile') {
      this.tracer?.stop();
    } else if (command.type === 'detach') {
      this.channel = undefined;
      this.tracer?.dropSteps();
      this.stopPolling();
      scheduler.dropSteps(command.cause);
      this.post({ type: 'detached' });
    } else if (command.type === 'attach') {
      scheduler.cache.resize(command.cachePages);
      this.channel = this.openChannel(command.ringFd);
    } else if (command.type === 'add') this.add(command.id, command.requests);
    else if (command.type === 'stop') this.whenAdded(command.id, () => scheduler.stop(command.id, command.sample));
    else {
      for (let id = command.id; id < command.id + command.count; id++) {
        if (command.type === 'cancel') {
          this.preparing.get(id)?.work.abort();
          this.preparing.delete(id);
        }
        this.whenAdded(id, () => scheduler[command.type](id));
      }
    }
  }

  private whenAdded(id: number, command: () => void): void {
    if (!this.preparing.get(id)?.commands.push(command)) command();
  }

  /** A batch's constraints are made one after another, so that other requests' are made in between. */
  private add(firstId: number, requests: readonly ScheduledRequest[]): void {
    let previous = Promise.resolve();
    for (const [index, request] of requests.entries()) {
      const id = firstId + index;
      if (request.constraint === undefined) this.scheduler.add(id, request);
      else {
        const [commands, work]: [(() => void)[], AbortController] = [[], new AbortController()];
        this.preparing.set(id, { commands, work });
        previous = previous.then(() => this.prepare(id, request, commands, work.signal));
      }
    }
  }

  private async prepare(
    id: number,
    request: ScheduledRequest,
    commands: readonly (() => void)[],
    signal: AbortSignal,
  ): Promise<void> {
    const constraints: Constraint[] = [];
    try {
      if (!this.makeConstraint) throw new Error('the engine was started without a module for constraints');
      while (constraints.length < request.n && this.preparing.has(id))
        constraints.push(await this.makeConstraint(request.constraint, signal));
    } catch (error) {
      if (this.preparing.delete(id)) this.fail(id, error);
    }
    if (this.preparing.delete(id)) {
      this.scheduler.add(id, request, constraints);
      for (const command of commands) command();
    } else constraints.forEach(disposeOf);
    this.changed = true;
    this.queueIteration();
  }

  private fail(id: number, error: unknown): void {
    // What the request gained before it failed must arrive first.
    if (this.batch.hasRecords) this.sendBatch();
    this.post({ type: 'failed', id, message: messageOf(error), byUser: error instanceof UserError });
    this.changed = true;
  }

  private sendBatch(): void {
    const { counters, queues, cache, openRequests } = this.scheduler;
    const header: BatchHeader = {
      time: process.uptime(),
      stepsInFlight: this.channel?.inFlight ?? 0,
      // While sequences wait, as many run as there is room for.
      runnableSequences: queues.waiting.size > 0 ? queues.running.size : this.settings.scheduler.limits.sequences,
      running: queues.activeRequests,
      waiting: openRequests - queues.activeRequests + this.preparing.size,
      cacheUsage: 1 - cache.pool.idleCount / cache.pool.size,
      hostUsage: usageOf(cache.offloader?.host),
      diskUsage: usageOf(cache.offloader?.disk),
      ...counters,
    };
    Object.assign(counters, ZERO_COUNTERS);
    this.port.postMessage(this.batch.take(HEADER_FIELDS.map((field) => header[field])));
    this.changed = false;
  }

  private post(notice: Notice): void {
    this.port.postMessage(notice);
  }
}
