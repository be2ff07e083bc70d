// Ways to be silently wrong about GLM-5.3-Flash. A wrong formula is planted by giving the real kernel the inputs for which
// it computes that formula.
import { Row, Run } from '../../../dist/channel/layout.js';
import { inCompile, inRun, valuesOf } from './planting.mjs';

const sigmoid = (x) => 1 / (1 + Math.exp(-x));

const edit = (device, buffer, change) => device.write(buffer, valuesOf(device, buffer).map(change));

/** `edits(device, op, extent)` gives buffers, each with a mapper of its values that holds while the operation runs. */
const withInputs = (kind, edits) => ({
  device: inRun((device, op, run, extent) => {
    const changes = op.kind === kind ? edits(device, op, extent) : [];
    const before = changes.map(([buffer]) => valuesOf(device, buffer));
    for (const [buffer, change] of changes) edit(device, buffer, change);
    run();
    for (const [at, [buffer]] of changes.entries()) device.write(buffer, before[at]);
  }),
});

const around = (kind, wrap) => ({
  device: inRun((device, op, run, extent) => (op.kind === kind ? wrap(device, op, run, extent) : run())),
});

const inWeights = (ending, change) => ({
  module: ['worker/load-weight.js', 'loadWeight'],
  wrap(real, device, tensors, name, share) {
    real(device, tensors, name, share);
    if (name.endsWith(ending)) edit(device, tensors.buffer(name), change);
  },
});

const inConfig = (change) => ({ module: ['model/config.js', 'readConfig'], wrap: (real, file) => change(real(file)) });
const inIndexers = (change) =>
  inConfig((config) => ({
    ...config,
    layers: config.layers.map((layer) => (layer.indexer ? { ...layer, indexer: change(layer.indexer) } : layer)),
  }));

/** `wanted(x, channel, rate)` gives the decay's logarithm, where x(channel) is a forget input with its bias. */
function forgetting(device, op, wanted) {
  const [rates, biases, dim] = [valuesOf(device, op.rates), valuesOf(device, op.forgetBias), op.norm.width];
  const change = (_, at, all) => {
    const channel = op.firstHead * dim + (at % op.forget.width);
    const rate = rates[Math.floor(channel / dim)];
    const biased = (other) => all[at - (at % dim) + other] + biases[channel - (at % dim) + other];
    const share = Math.min(Math.max(wanted(biased, at % dim, rate) / op.gateBound, 1e-9), 1 - 1e-9);
    return Math.log(share / (1 - share)) / -rate - biases[channel];
  };
  return [op.forget, change];
}

const inRuns = (change) =>
  withInputs('kda', (_, { runs }) => [
    [runs, (value, at, all) => change(value, at % Run.size, all.subarray(at - (at % Run.size)))],
  ]);

const without = (part, applies) =>
  inCompile((op) =>
    op.kind === 'fused_moe' && op[part] && applies(op) ? { ...op, [part]: { ...op[part], limit: undefined } } : op,
  );

export const FLASH_FAULTS = {
  'ssm_a exponentiated again': inWeights('ssm_a', (value) => -Math.exp(value)),
  'the sign of ssm_a lost': inWeights('ssm_a', Math.abs),
  'the bound as a clamp on a softplus gate': withInputs('kda', (device, op) => [
    forgetting(device, op, (x, channel, rate) => Math.max(op.gateBound, rate * Math.log1p(Math.exp(x(channel))))),
  ]),
  'one decay for a head': withInputs('kda', (device, op) => [
    forgetting(device, op, (x, _, rate) => op.gateBound * sigmoid(-rate * x(0))),
  ]),
  'decay along the values': withInputs('kda', (device, op, { rows }) => {
    if (rows > 1) return [];
    const [dim, rates] = [op.norm.width, valuesOf(device, op.rates)];
    const [forget, biases] = [valuesOf(device, op.forget), valuesOf(device, op.forgetBias)];
    const headWidth = op.state.width / op.beta.width;
    edit(device, op.state, (cell, at) => {
      const [head, within] = [Math.floor(at / headWidth), at % headWidth];
      if (at >= op.state.width || within >= dim * dim) return cell;
      const channel = head * dim + Math.floor(within / (16 * dim)) * 16 + (within % 16);
      const x = forget[channel] + biases[op.firstHead * dim + channel];
      return cell * Math.exp(op.gateBound * sigmoid(-rates[op.firstHead + head] * x));
    });
    return [forgetting(device, op, () => 0)];
  }),
  'SiLU as the output gate': around('kda', (device, { gate, output }, run) => {
    run();
    const gates = valuesOf(device, gate);
    edit(device, output, (value, at) => value * gates[at]);
  }),
  'the taps reversed': withInputs('kda', (_, { convolutions }) =>
    convolutions.map(({ taps }) => [taps, (_value, at, all) => all[at + taps.width - 1 - 2 * (at % taps.width)]]),
  ),
  'the history kept after the SiLU': around('kda', (device, { state, norm, beta }, run) => {
    run();
    edit(device, state, (value, at) =>
      at % (state.width / beta.width) < norm.width ** 2 ? value : value * sigmoid(value),
    );
  }),
  'the state dropped between chunks': around('kda', (device, { state }, run) => {
    edit(device, state, () => 0);
    run();
  }),
  "the state of the slot's last owner": inRuns((value, field) =>
    [Run.position, Run.from, Run.commit].includes(field) ? value + 64 : value,
  ),
  'the state advanced by padding': withInputs('map_runs', (_, { rows }) => [
    [rows, (value, at, all) => (at % Row.size === Row.position && value < 0 ? all[at - Row.size] + 1 : value)],
  ]),
  'the state advanced by a rejected draft': inRuns((value, field, run) =>
    field === Run.commit ? run[Run.position] + run[Run.rowCount] : value,
  ),
  'C transposed': around('hyper_norm', (device, { mix, streams, output }, run) => {
    const count = streams.width / output.width;
    edit(device, mix, (value, at, all) => {
      const cell = (at % mix.width) - count;
      return cell < 0 ? value : all[at - cell + (cell % count) * count + Math.floor(cell / count)];
    });
    run();
  }),
  'the streams added on every rank before the all-reduce': {
    device(device) {
      let streams;
      return inRun((_, op, run) => {
        if (op.kind === 'hyper_norm') streams = op.streams;
        if (op.kind !== 'all_reduce_sum' || !op.partial || !streams) return run();
        const [{ width }, values] = [op.partial, valuesOf(device, streams)];
        edit(device, op.partial, (value, at) => value + values[Math.floor(at / width) * streams.width + (at % width)]);
        run();
      })(device);
    },
  },
  'mHC in the MTP block': inConfig((config) => ({
    ...config,
    mtpLayers: config.mtpLayers.map((layer) => ({ ...layer, residual: config.layers[0].residual })),
  })),
  'no clamp in a dense layer': { device: without('dense', (op) => !op.routed) },
  'no clamp in the shared expert': { device: without('dense', (op) => op.routed) },
  'no clamp in the routed experts': { device: without('routed', () => true) },
  'the gate bounded below': { ptx: { entry: 'gate_up_gem', from: 'min.NaN.f32', to: 'max.NaN.f32' } },
  'top_k counted in pools': inIndexers((indexer) => ({ ...indexer, topK: indexer.topK * indexer.poolSize })),
  "pools counted from the chunk's start": withInputs('mla_store_kv', (_, { rows, index }) => [
    [
      rows,
      (value, at, all) => (at % Row.size === Row.position ? value - (all[Row.position] % index.pool.poolSize) : value),
    ],
  ]),
  'a pool visible before it ends': withInputs('indexer_top_k', (_, { paging, poolSize }) => [
    [paging.rows, (value, at) => (at % Row.size === Row.position ? value | (poolSize - 1) : value)],
  ]),
  'a pool kept from a rejected draft': around('mla_store_kv', (device, { index }, run) => {
    const before = valuesOf(device, index.cache);
    run();
    edit(device, index.cache, (value, at) => before[at] || value);
  }),
  'a pool of 16': inIndexers((indexer) => ({ ...indexer, poolSize: 16 })),
};
