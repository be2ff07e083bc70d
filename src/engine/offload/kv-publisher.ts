// Publishes the prefix cache's events as vLLM does: MessagePack over ZeroMQ, each message a topic, a big-endian number and
// `[time, events, rank]`. A subscriber that has missed some asks the replay socket for those from a number on.
import { networkInterfaces } from 'node:os';
import { encode } from '@msgpack/msgpack';
import { Publisher, Router } from 'zeromq';
import { messageOf, UserError } from '../../errors.js';
import { MIB } from '../../units.js';
import type { KvEventsConfig } from '../config/kv-events.js';
import type { KvEvent } from '../scheduler/kv-events.js';
import type { Notify } from '../types.js';

const MAX_REPLAY_BYTES = 128 * MIB;
/** An event has up to 65,536 tokens, and subscribers take 16 MiB in a message. */
const MAX_MESSAGE_BLOCK_TOKENS = 2 ** 18;
const END_OF_REPLAY = -1n;
/** For a subscriber that has stopped reading its replay. */
const REPLAY_SEND_MS = 1000;

const hashOf = (digest: string): bigint => BigInt(`0x${digest.slice(0, 16)}`);

/** As in vLLM, an endpoint that names a host is a subscriber's. An interface's name keeps the events off other networks. */
const isOwn = (endpoint: string): boolean =>
  /\*|::|^ipc:/.test(endpoint) ||
  Object.keys(networkInterfaces()).some((name) => endpoint.startsWith(`tcp://${name}:`));

function numbered(number: bigint): Buffer {
  const bytes = Buffer.alloc(8);
  bytes.writeBigInt64BE(number);
  return bytes;
}

function onWire(event: KvEvent): object {
  if (event.type === 'cleared') return { type: 'AllBlocksCleared' };
  const common = { block_hashes: event.blocks.map(hashOf), medium: event.medium };
  if (event.type === 'removed') return { type: 'BlockRemoved', ...common };
  return {
    type: 'BlockStored',
    ...common,
    parent_block_hash: event.parent === undefined ? null : hashOf(event.parent),
    token_ids: event.tokens.flatMap((tokens) => [...tokens]),
    block_size: event.tokens[0]?.length,
    lora_id: null,
    lora_name: null,
  };
}

export class KvPublisher {
  private readonly kept = new Map<bigint, Uint8Array>();
  private keptBytes = 0;
  private next = 0n;
  /** A socket takes one message at a time. */
  private sent: Promise<unknown> = Promise.resolve();
  private readonly socket: Publisher;
  private readonly replay: Router | undefined;

  private constructor(
    private readonly config: KvEventsConfig,
    private readonly blockSize: number,
    private readonly notify: Notify,
  ) {
    this.socket = new Publisher({
      sendHighWaterMark: config.highWaterMark,
      linger: 0,
      ipv6: config.endpoint.includes('::'),
    });
    const { replayEndpoint } = config;
    const options = { linger: 0, mandatory: true, sendTimeout: REPLAY_SEND_MS, maxMessageSize: 1024 };
    this.replay = replayEndpoint ? new Router({ ...options, ipv6: replayEndpoint.includes('::') }) : undefined;
  }

  static async open(config: KvEventsConfig, blockSize: number, notify: Notify): Promise<KvPublisher> {
    const publisher = new KvPublisher(config, blockSize, notify);
    const { socket, replay } = publisher;
    const { endpoint, replayEndpoint = '' } = config;
    let tried = endpoint;
    try {
      if (isOwn(endpoint)) await socket.bind(endpoint);
      else socket.connect(endpoint);
      tried = replayEndpoint;
      await replay?.bind(replayEndpoint);
    } catch (error) {
      publisher.close();
      throw new UserError(`--kv-events-config cannot use the endpoint ${tried}: ${messageOf(error)}`);
    }
    notify('info', `the cache's events go to ${endpoint}, in blocks of ${blockSize} tokens`);
    if (replay) publisher.serveReplays(replay).catch((error) => publisher.warn(error));
    return publisher;
  }

  publish(events: readonly KvEvent[]): void {
    let [batch, tokens]: [KvEvent[], number] = [[], 0];
    for (const event of events) {
      batch.push(event);
      tokens += event.type === 'cleared' ? 0 : event.blocks.length * this.blockSize;
      if (tokens < MAX_MESSAGE_BLOCK_TOKENS && event !== events.at(-1)) continue;
      this.send(encode([Date.now() / 1000, batch.map(onWire), 0], { useBigInt64: true }).slice());
      [batch, tokens] = [[], 0];
    }
  }

  close(): void {
    this.socket.close();
    this.replay?.close();
  }

  private send(payload: Uint8Array): void {
    const number = this.next++;
    const frames = [this.config.topic, numbered(number), payload];
    this.sent = this.sent.then(() => this.socket.send(frames)).catch((error) => this.warn(error));
    if (!this.replay) return;
    this.kept.set(number, payload);
    this.keptBytes += payload.length;
    for (const [oldest, { length }] of this.kept) {
      if (this.kept.size <= this.config.bufferSteps && this.keptBytes <= MAX_REPLAY_BYTES) break;
      this.kept.delete(oldest);
      this.keptBytes -= length;
    }
  }

  private async serveReplays(replay: Router): Promise<void> {
    for await (const [client = '', empty, from, ...more] of replay) {
      if (empty?.length !== 0 || from?.length !== 8 || more.length > 0) continue;
      const first = from.readBigUInt64BE();
      try {
        for (const [number, payload] of [...this.kept])
          if (number >= first) await replay.send([client, '', this.config.topic, numbered(number), payload]);
        await replay.send([client, '', '', numbered(END_OF_REPLAY), '']);
      } catch {
        // It has had what it wanted and left, or has stopped reading.
      }
    }
  }

  private warn(error: unknown): void {
    if (!this.socket.closed) this.notify('warn', `the cache's events could not be sent: ${messageOf(error)}`);
  }
}
