// A step's inputs and results, and what a sequence keeps between steps. src/addon/schema/step.ts has their layouts.
import type { GatherKv, MatchLengths, Paging, Shards } from '../../addon/ops.js';
import { Carried, Row, Run } from '../../addon/schema/step.js';
import type { Builder, Unbound } from '../builder.js';
import type { StepLimits } from '../limits.js';
import { type ActivationSpec, activation, type CacheSpec, cache } from '../specs.js';
import type { Layer, LayerContext } from './layer.js';

export const step = activation('step', 'i32', ({ stepWords }) => stepWords, { rows: 1 });
export const results = activation('results', 'i32', ({ resultWords }) => resultWords, { rows: 1 });
export const rows = activation('rows', 'i32', Row.size);
export const lastSampled = activation('lastSampled', 'i32', ({ sequences }) => sequences, { rows: 1 });
export const tokenCache = cache('tokens', 'i32', 1);
export const carried = cache('carried', 'i32', Carried.size, { per: 'sequence' });
const pagesOf = ({ length, pageSize }: StepLimits): number => Math.ceil(length / pageSize);
const ifSharded =
  (width: (limits: StepLimits) => number) =>
  (limits: StepLimits): number =>
    limits.dcp > 1 ? width(limits) : 0;
const tableOf = (name: string, width: ActivationSpec['width']): ActivationSpec =>
  activation(name, 'i32', width, { rows: 'sequences' });

const pageTable = tableOf('pageTable', (limits) => pagesOf(limits) * limits.dcp);
const ownPageTable = tableOf('ownPageTable', ifSharded(pagesOf));
const gatheredTable = tableOf(
  'gatheredPageTable',
  ifSharded((limits) => pagesOf(limits) * limits.dcp),
);
export const runs = activation('runs', 'i32', Run.size, { rows: 'sequences' });
const committed = cache('committed', 'i32', 1, { per: 'sequence' });
const rowWidth = ifSharded(() => Row.size);
const gatheredRows = activation('gatheredRows', 'i32', rowWidth);
export const storedRows = activation('storedRows', 'i32', rowWidth);
const gatheredPages = activation('gatheredPages', 'i32', (limits) => limits.gatheredPages, { rows: 1 });

export const pagingOf = ({ settings }: Builder): Unbound<Paging> => ({
  rows,
  pageTable,
  pageSize: settings.pageSize / (settings.shards?.count ?? 1),
});

export const gatheredPagingOf = (b: Builder): Unbound<Paging> => ({
  ...pagingOf(b),
  rows: gatheredRows,
  pageTable: gatheredTable,
});

export function shardsOf(b: Builder): Unbound<Shards> | undefined {
  const { shards } = b.settings;
  return (
    shards && { count: shards.count, index: shards.index, pageTable: ownPageTable, pageSize: pagingOf(b).pageSize }
  );
}

/** Where a layer's gathered pages go. Layers take two in turn, so that the next one's are gathered while it computes. */
export function workspaceOf(
  { format, width, allowsInt16, poolSize }: CacheSpec,
  role: string,
  layer: number,
): ActivationSpec {
  const gathered = ifSharded(() => width);
  return activation(`${role}${layer % 2}`, format, gathered, { rows: 'gathered', allowsInt16, poolSize });
}

export function emitGather(b: Builder, name: string, parts: Unbound<GatherKv['parts']>): void {
  const shards = shardsOf(b);
  if (shards && b.settings.gathers) b.emit(name, { kind: 'gather_kv', shards, pages: gatheredPages, parts });
}

export interface StepInputs extends Layer {
  /** `tokens` receives each row's token. */
  emit(b: Builder, tokens?: CacheSpec): void;
}

export function stepInputs({ cosSin }: LayerContext, ropeFrequencies: Float32Array): StepInputs {
  const frequencies = activation('frequencies', 'f32', ropeFrequencies.length, { rows: 1, constant: ropeFrequencies });
  const sharding = [ownPageTable, gatheredTable, gatheredRows, storedRows, gatheredPages];
  return {
    activations: [step, results, rows, pageTable, lastSampled, frequencies, cosSin, ...sharding],
    cache: [tokenCache, carried],
    emit(b, tokens = tokenCache) {
      const state = { step, lastSampled, carried, tokenCache: tokens };
      const [paging, shards] = [pagingOf(b), shardsOf(b)];
      b.emit('begin_step', { kind: 'begin_step', paging, ...state, frequencies, cosSin, shards });
      if (!shards || !b.settings.gathers) return;
      const outputs = { pages: gatheredPages, gathered: gatheredPagingOf(b), storedRows };
      b.emit('map_gathered', { kind: 'map_gathered', step, paging, shards, ...outputs });
    },
  };
}

/** For a model with recurrent state. */
export const stepRuns: Layer & { emit(b: Builder): void } = {
  activations: [runs],
  cache: [committed],
  emit: (b) => b.emit('map_runs', { kind: 'map_runs', step, rows, runs, committed }),
};

export function emitPromptLookup(b: Builder, { minNgram, maxNgram }: MatchLengths): void {
  const state = { step, tokenCache, results, carried };
  b.emit('look_up_drafts', { kind: 'look_up_drafts', paging: pagingOf(b), ...state, minNgram, maxNgram });
}
