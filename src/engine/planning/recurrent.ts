// How much of a rank's spare memory recurrent state takes: a state for each running sequence, and slots for snapshots.
import type { StepLimits } from '../../model/limits.js';
import type { EngineConfig } from '../config/config.js';
import { askedCache, type Card, HOST_CACHE_SHARE, type ModelFootprint, roomFor } from './memory-plan.js';
import { stepLimits } from './step-limits.js';

/** A conversation of 100,000 tokens of GLM-5.3-Flash on four cards has 35 states' worth of keys, so those get most. */
const STATE_SHARE = 0.25;
/** Of the room, for the sequences that `--max-num-seqs` asks for. */
const ASKED_SHARE = 0.75;
/** A shared prefix, a prompt's end, a reply's end, and the one that is being written. */
const SNAPSHOTS_OF_ONE = 4;

/** The limits with as many of their sequences as there is room for, and with snapshots. It refuses nothing. */
export function withRecurrentState(
  config: EngineConfig,
  model: ModelFootprint,
  limits: StepLimits,
  gpus: readonly Card[],
  hostMemory: number,
): StepLimits {
  const { stateBytes, speculation, cacheBytesPerToken } = model;
  if (!stateBytes) return limits;
  const ranks = config.parallel.tensorParallelSize;
  const drafts = speculation?.maxDrafts ?? 0;
  const withState = (sequences: number, snapshots: number): StepLimits =>
    stepLimits({ ...limits, sequences, recurrent: { snapshots, drafts } }, model.vocabularySize, drafts > 0);
  const perSequence = stateBytes(ranks, withState(1, 0));
  const perSnapshot = stateBytes(ranks, withState(1, 1)) - perSequence;

  const all = withState(limits.sequences, 0);
  const spare = roomFor(config, model, all, gpus, hostMemory).bytes + stateBytes(ranks, all);
  const { given = 0 } = askedCache(config.cache, limits.pageSize * cacheBytesPerToken);
  const pages = Math.max(given, config.model.maxModelLen === 'auto' ? 1 : Math.ceil(limits.length / limits.pageSize));
  const room = spare - pages * limits.pageSize * cacheBytesPerToken;
  const budget = Math.min(room, STATE_SHARE * spare * (gpus.length > 0 ? 1 : HOST_CACHE_SHARE));

  const within = (least: number, count: number, most: number): number =>
    Math.max(least, Math.min(Math.floor(count), most));
  const forSequences = config.scheduler.maxNumSeqs === undefined ? budget / 2 : ASKED_SHARE * room;
  const sequences = within(1, forSequences / perSequence, limits.sequences);
  if (!config.cache.enablePrefixCaching) return withState(sequences, 0);
  const snapshotsIn = (bytes: number): number => (bytes - sequences * perSequence) / perSnapshot;
  const least = within(0, snapshotsIn(room), SNAPSHOTS_OF_ONE);
  const wanted = Math.max(snapshotsIn(budget), Math.min(budget / 2 / perSnapshot, snapshotsIn(room) / 2));
  return withState(sequences, within(least, wanted, 2 * (sequences + SNAPSHOTS_OF_ONE)));
}
