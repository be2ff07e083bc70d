// Ways in which this model family has come out as garbage in other servers. Each wraps a `module`'s export, wraps a
// rank's `device`, or edits `ptx`, on one `rank` or on all.
import { readFileSync } from 'node:fs';
import { FLASH_FAULTS } from './flash-faults.mjs';
import { inCompile, inLoading, inRun, valuesOf } from './planting.mjs';

const Q6_K = 14;
const FLOAT16_MAX = 65_504;

/** `edit` gets a rank's weights, and gives those that it replaces. */
const inShardPlan = (edit) => ({
  module: ['model/shard-plan.js', 'planShard'],
  wrap(real, model, tp) {
    const plan = real(model, tp);
    const replaced = edit(plan.weights, real(model, { ...tp, rank: 0 }).weights, tp.rank);
    return { ...plan, weights: new Map([...plan.weights, ...Object.entries(replaced)]) };
  },
});

/** What a rank sends in the chosen all-reduces is what it sent in the one before. */
function staleWhere(isChosen) {
  const last = new Map();
  return inRun((device, { kind, name, partial }, run) => {
    if (kind !== 'all_reduce_rms_norm' || !partial) return run();
    const fresh = valuesOf(device, partial);
    if (isChosen(name) && last.has(partial.id)) device.write(partial, last.get(partial.id));
    last.set(partial.id, fresh);
    return run();
  });
}

function bytesOf({ path, spans }) {
  const file = readFileSync(path);
  const runsOf = ({ offset, run, stride, count }) =>
    Array.from({ length: count }, (_, row) => file.subarray(offset + row * stride, offset + row * stride + run));
  return new Uint8Array(Buffer.concat(spans.flatMap(runsOf)));
}

export const FAULTS = {
  ...FLASH_FAULTS,
  'gate and up in the wrong order': inShardPlan((weights) => ({
    'blk.1.ffn_gate_exps': weights.get('blk.1.ffn_up_exps'),
    'blk.1.ffn_up_exps': weights.get('blk.1.ffn_gate_exps'),
  })),
  "rank 0's heads on every rank": inShardPlan((_, first) => ({ 'blk.1.attn_output': first.get('blk.1.attn_output') })),
  "rank 0's experts on every rank": inShardPlan((_, first) =>
    Object.fromEntries([...first].filter(([name]) => name.endsWith('_exps'))),
  ),
  'heads in blocks': inShardPlan((weights, _, rank) => {
    const share = weights.get('blk.0.attn_q_nope');
    const spans = share.source.spans.map((span, head, { length }) => ({
      ...span,
      offset: share.tensor.offset + (rank * length + head) * span.count * span.stride,
    }));
    return { 'blk.0.attn_q_nope': { ...share, source: { ...share.source, spans } } };
  }),
  'attn_k_b transposed once too often': {
    module: ['worker/load-weight.js', 'loadWeight'],
    wrap(real, device, tensors, name, share) {
      const { shape } = share;
      const swapped = { ...share, shape: { ...shape, rows: shape.cols, cols: shape.rows } };
      return real(device, tensors, name, share.form === 'transposed' ? swapped : share);
    },
  },
  'a tensor skipped': { rank: 1, ...inLoading('blk.1.ffn_up_shexp', () => {}) },
  'the routing bias never loaded': inLoading('blk.1.exp_probs_b.bias', () => {}),
  'blocks read as floats': inLoading('blk.1.ffn_gate_inp', (device, tensors, name, { source, shape }) => {
    const values = new Float32Array(shape.rows * shape.cols);
    new Uint8Array(values.buffer).set(bytesOf(source));
    device.write(tensors.buffer(name), values);
  }),
  'one type decoded wrongly': {
    rank: 1,
    device: (device) => ({
      load(matrix, source) {
        if (matrix.type !== Q6_K) return device.load(matrix, source);
        const blocks = source instanceof Uint8Array ? source : bytesOf(source);
        // The high bits of an eighth of the values are lost.
        return device.load(
          matrix,
          blocks.map((byte, at) => (at % 210 >= 128 && at % 210 < 136 ? 0 : byte)),
        );
      },
    }),
  },
  'a wrong Q5_K mask in the decoding kernel': {
    rank: 1,
    ptx: { entry: 'matmul_gemv', from: String(0x0f0f0f0f), to: String(0x0f0f0f07) },
  },
  'a wrong Q5_K mask in the prefill kernel': {
    rank: 1,
    ptx: { entry: 'down_gemm', from: String(0x0f0f0f0f), to: String(0x0f0f0f07) },
  },
  'a wrong softmax in the attention kernel': {
    rank: 1,
    ptx: { entry: 'mla_attention_', from: 'ex2.approx.ftz.f32', to: 'cos.approx.ftz.f32' },
  },
  'a split-KV merge with the wrong weights': {
    rank: 1,
    ptx: { entry: 'mla_merge_splits', from: 'ex2.approx.ftz.f32', to: 'sin.approx.ftz.f32' },
  },
  'the indexer turned off': {
    module: ['model/forward.js', 'forward'],
    wrap: (real, model, plan, tensors, settings) => real(model, plan, tensors, { ...settings, sparse: false }),
  },
  'the selection ignored': {
    device: inCompile((op) => (op.kind === 'mla_attention' ? { ...op, selection: undefined } : op)),
  },
  "the other RoPE style for the indexer's keys": {
    module: ['model/config.js', 'readConfig'],
    wrap(real, file) {
      const config = real(file);
      const layers = config.layers.map((layer) => ({ ...layer, indexer: { ...layer.indexer, ropeStyle: 'neox' } }));
      return { ...config, layers };
    },
  },
  "the other RoPE style for the indexer's queries": {
    device: inCompile((op) => (op.kind === 'indexer_top_k' ? { ...op, ropeStyle: 'neox' } : op)),
  },
  'the routing bias left out': { device: inCompile((op) => (op.kind === 'route' ? { ...op, bias: undefined } : op)) },
  'the residual in float16': {
    device: inRun((device, { kind, residual }, run) => {
      run();
      if (kind !== 'all_reduce_rms_norm') return;
      const narrow = (value) => (Math.abs(value) > FLOAT16_MAX ? value * Number.POSITIVE_INFINITY : value);
      device.write(residual, valuesOf(device, residual).map(narrow));
    }),
  },
  'a link that is always stale': { rank: 1, device: staleWhere(() => true) },
  'a link that is stale once': { rank: 1, device: staleWhere((name) => name === 'blk.1.ffn_norm') },
  'a hang': {
    rank: 1,
    device: inRun((_, { name }, run) => (name === 'blk.1.attend' ? process.kill(process.pid, 'SIGSTOP') : run())),
  },
  'a hidden state that drifts': { rank: 1, ...inLoading('output_norm', () => {}) },
};
