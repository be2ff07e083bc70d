// The token embedding, and the LM head with its sampler. Both are split along the vocabulary.
import type { Sample } from '../../addon/ops.js';
import type { Builder, Unbound } from '../builder.js';
import { rangeOf } from '../shard-plan.js';
import { type Axis, activation, matrix } from '../specs.js';
import type { Layer, LayerContext, ParallelLayer } from './layer.js';
import { lastSampled, pagingOf, results, rows, step, tokenCache } from './step.js';

const vocabulary = ({ vocabularySize }: LayerContext): Axis => ({ name: 'vocabulary', size: vocabularySize });

export function embedding(name: string, context: LayerContext): ParallelLayer {
  const axis = vocabulary(context);
  const table = { ...matrix(name, [axis.size, context.hiddenSize], { by: 'outputs', axis }), lookedUp: true };
  return {
    weights: [table],
    emit(b) {
      b.emit(name, { kind: 'embed', rows, table, firstToken: rangeOf(b.plan, axis).first, output: context.partial });
      return context.partial;
    },
  };
}

export interface LmHead extends Layer {
  /** A draft is sampled with its own rows and results. */
  emit(b: Builder, draft?: Unbound<Pick<Sample, 'paging' | 'mode' | 'results'>>): void;
}

export function lmHead(name: string, context: LayerContext): LmHead {
  const axis = vocabulary(context);
  const weight = matrix(name, [axis.size, context.hiddenSize], { by: 'outputs', axis });
  const picked = activation('picked', 'operand', context.hiddenSize, { rows: 'outputs' });
  const logits = activation('logits', 'f32', 1, { rows: 'outputs', axis });
  return {
    weights: [weight],
    activations: [picked, logits],
    emit(b, draft) {
      const checksums = draft ? undefined : results;
      b.emit('pick_outputs', { kind: 'pick_outputs', step, input: context.normed, output: picked, results: checksums });
      b.linear('output', picked, [{ weight, output: logits }]);
      const state = { step, paging: pagingOf(b), lastSampled, tokenCache, results, mode: b.settings.logprobsMode };
      b.emit('sample', { kind: 'sample', logits, firstToken: b.plan.firstToken, ...state, ...draft });
    },
  };
}
