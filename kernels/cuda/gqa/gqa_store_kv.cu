// output[head] = rope(rms(query + bias) * weight), and cache[slot, key head] = [rope(rms(key + bias) * weight) | value
// + bias], where the biases and the norms are optional.
//
// A warp takes one head of one row: a query, a key or a value. Each lane holds four neighbouring values, and lanes past
// the head's width hold zeros. In decode one trip to memory bounds it; in prefill, bandwidth.
#include "kernels/cuda/attention/rope.cuh"
#include "kernels/cuda/gqa/params.h"

namespace octavo::cuda {
namespace {

constexpr int kQuad = 4;

OCTAVO_DEVICE void normalize(const GqaStoreParams& p, const float* weight, int column, float (&values)[kQuad]) {
  float weights[kQuad] = {}, squares = 0;
  if (column < p.width) load_floats(weights, weight + column);
#pragma unroll
  for (const float value : values) squares += value * value;
  const float scale = rsqrtf(warp_sum(squares) / p.width + p.epsilon);
#pragma unroll
  for (int i = 0; i < kQuad; i++) values[i] = values[i] * scale * weights[i];
}

OCTAVO_DEVICE void rope_head(const GqaStoreParams& p, const float* cos_sin, int column, float (&values)[kQuad]) {
  if (p.is_neox) {
    const int half = p.rope_dim / 2, pair = column % half;
    const int partner_lane = (column < half ? column + half : pair) / kQuad;
#pragma unroll
    for (int i = 0; i < kQuad; i++) {
      const float partner = __shfl_sync(kAllLanes, values[i], partner_lane);
      const float2 by = load_pair(cos_sin + 2 * (pair + i));
      if (column < p.rope_dim) values[i] = values[i] * by.x + partner * (column < half ? -by.y : by.y);
    }
  } else if (column < p.rope_dim) {
    apply_rope(values[0], values[1], load_pair(cos_sin + column));
    apply_rope(values[2], values[3], load_pair(cos_sin + column + 2));
  }
}

}  // namespace

extern "C" __global__ void __launch_bounds__(GqaStoreParams::kThreads) gqa_store_kv(const GqaStoreParams p) {
  await_previous_launch();
  const size_t index = blockIdx.x;
  const Row row = p.rows[index];
  // Query heads come first, and then each key head's key and value, as in the cache.
  const int task = blockIdx.y * GqaStoreParams::kWarps + threadIdx.x / kWarpSize, in_cache = task - p.heads;
  if (row.position < 0 || in_cache >= 2 * p.key_heads) return;
  const bool is_query = in_cache < 0, is_value = !is_query && in_cache % 2 == 1;
  const GqaStoreParams::Part part = is_query ? p.queries : is_value ? p.values : p.keys;
  const int head = is_query ? task : in_cache / 2, column = threadIdx.x % kWarpSize * kQuad;
  const size_t at = (index * (is_query ? p.heads : p.key_heads) + head) * p.width + column;

  float values[kQuad] = {}, biases[kQuad] = {};
  if (column < p.width) {
    load_floats(values, part.input + at);
    if (part.bias) load_floats(biases, part.bias + head * p.width + column);
  }
#pragma unroll
  for (int i = 0; i < kQuad; i++) values[i] += biases[i];
  if (part.weight) normalize(p, part.weight, column, values);
  if (!is_value) rope_head(p, p.cos_sin + index * p.rope_dim, column, values);

  if (column >= p.width) return;
  if (is_query) {
    *reinterpret_cast<float4*>(p.output + at) = {values[0], values[1], values[2], values[3]};
  } else {
    uint16_t* to = p.cache + (static_cast<size_t>(row.slot) * 2 * p.key_heads + in_cache) * p.width + column;
    *reinterpret_cast<uint2*>(to) = {pack_halves(values[0], values[1]), pack_halves(values[2], values[3])};
  }
}

}  // namespace octavo::cuda
