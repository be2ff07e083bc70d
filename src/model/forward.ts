// The forward pass of every architecture, for both back ends. It runs at load, and yields a rank's program.
import type { MatchLengths, NamedOperation } from '../addon/ops.js';
import { Builder, type ProgramSettings, type TensorLookup } from './builder.js';
import { emitGather, emitPromptLookup, step } from './layers/step.js';
import type { Model } from './model.js';
import type { ShardPlan } from './shard-plan.js';

/** A layer gives this rank's partial sum, and the norm after it all-reduces that into the residual. */
export function forward(
  { network }: Model,
  plan: ShardPlan,
  tensors: TensorLookup,
  settings: ProgramSettings,
): NamedOperation[] {
  const b = new Builder(plan, tensors, settings);
  const gatherFor = (index: number): void => {
    const layer = network.layers[index];
    emitGather(b, layer ? `blk.${index}.gather_keys` : 'await_keys', layer?.attention.gathers?.(b) ?? []);
  };
  network.inputs.emit(b);
  network.runs?.emit(b);
  gatherFor(0);
  let partial = network.embedding.emit(b);
  for (const [index, { attentionNorm, attention, ffnNorm, ffn }] of network.layers.entries()) {
    attentionNorm.emit(b, partial, { first: index === 0 });
    gatherFor(index + 1);
    partial = attention.emit(b);
    ffnNorm.emit(b, partial, { exact: ffn.needsExactInput });
    // The MTP layer reads every row's last state.
    partial = ffn.emit(b, index === network.layers.length - 1 && !network.mtp ? step : undefined);
  }
  network.outputNorm.emit(b, partial, { exact: network.mtp !== undefined });
  network.lmHead.emit(b);
  return b.operations;
}

/** What follows the forward pass in a step: the MTP layer if it is served, or prompt lookup if that is asked for. */
export function speculate(
  { network }: Model,
  plan: ShardPlan,
  tensors: TensorLookup,
  settings: ProgramSettings,
  lookup?: MatchLengths,
): NamedOperation[] {
  const b = new Builder(plan, tensors, { ...settings, gathers: false });
  network.mtp?.emit(b);
  if (lookup) emitPromptLookup(b, lookup);
  return b.operations;
}
