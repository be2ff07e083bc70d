// `--kv-events-config`, in vLLM's words.
import { JsonConfig } from '../../flags/json-config.js';
import type { JsonObject } from '../../flags/kinds.js';

export interface KvEventsConfig {
  readonly isOn: boolean;
  readonly endpoint: string;
  readonly replayEndpoint: string | undefined;
  readonly topic: string;
  /** The messages that can be replayed, and those that may wait for a slow subscriber. */
  readonly bufferSteps: number;
  readonly highWaterMark: number;
}

const KEYS = ['enable_kv_cache_events', 'publisher', 'endpoint', 'replay_endpoint', 'topic', 'buffer_steps', 'hwm'];

export function readKvEventsConfig(config: JsonObject): KvEventsConfig {
  const keys = new JsonConfig('kv-events-config', config);
  keys.requireKnownKeys(KEYS, /^max_queue_size$/);
  const publisher = keys.text('publisher') ?? 'zmq';
  if (publisher !== 'zmq' && publisher !== 'null')
    keys.refuse(`has the publisher "${publisher}", and only zmq is served`);
  return {
    isOn: (keys.boolean('enable_kv_cache_events') ?? false) && publisher === 'zmq',
    endpoint: keys.text('endpoint') ?? 'tcp://*:5557',
    replayEndpoint: keys.text('replay_endpoint'),
    topic: keys.text('topic') ?? '',
    bufferSteps: keys.wholeNumber('buffer_steps', 0, 2 ** 24) ?? 10_000,
    highWaterMark: keys.wholeNumber('hwm', 0, 2 ** 24) ?? 100_000,
  };
}
