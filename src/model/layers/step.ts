// A step's inputs and results, and what a sequence keeps between steps. src/addon/schema/step.ts has their layouts.
import type { MatchLengths, Paging } from '../../addon/ops.js';
import { Carried, Row } from '../../addon/schema/step.js';
import type { Builder, Unbound } from '../builder.js';
import { activation, type CacheSpec, cache } from '../specs.js';
import type { Layer, LayerContext } from './layer.js';

export const step = activation('step', 'i32', ({ stepWords }) => stepWords, { rows: 1 });
export const results = activation('results', 'i32', ({ resultWords }) => resultWords, { rows: 1 });
export const rows = activation('rows', 'i32', Row.size);
export const lastSampled = activation('lastSampled', 'i32', ({ sequences }) => sequences, { rows: 1 });
export const tokenCache = cache('tokens', 'i32', 1);
export const carried = cache('carried', 'i32', Carried.size, { per: 'sequence' });
const pageTable = activation('pageTable', 'i32', ({ length, pageSize }) => Math.ceil(length / pageSize), {
  rows: 'sequences',
});

export const pagingOf = (b: Builder): Unbound<Paging> => ({ rows, pageTable, pageSize: b.settings.pageSize });

export interface StepInputs extends Layer {
  /** `tokens` receives each row's token. */
  emit(b: Builder, tokens?: CacheSpec): void;
}

export function stepInputs({ cosSin }: LayerContext, ropeFrequencies: Float32Array): StepInputs {
  const frequencies = activation('frequencies', 'f32', ropeFrequencies.length, { rows: 1, constant: ropeFrequencies });
  return {
    activations: [step, results, rows, pageTable, lastSampled, frequencies, cosSin],
    cache: [tokenCache, carried],
    emit(b, tokens = tokenCache) {
      const state = { step, lastSampled, carried, tokenCache: tokens };
      b.emit('begin_step', { kind: 'begin_step', paging: pagingOf(b), ...state, frequencies, cosSin });
    },
  };
}

export function emitPromptLookup(b: Builder, { minNgram, maxNgram }: MatchLengths): void {
  const state = { step, tokenCache, results, carried };
  b.emit('look_up_drafts', { kind: 'look_up_drafts', paging: pagingOf(b), ...state, minNgram, maxNgram });
}
