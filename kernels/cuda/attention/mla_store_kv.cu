// cache[slot] = [rms(latent) * weight | rope(k_rope)], index cache[slot] = rope(layer_norm(index key)), and
// query = rms(query input) * weight as an operand.
//
// Block (row, 0) writes the caches, a warp each with its values in registers, and block (row, 1) normalises the query.
// In decode one trip to memory bounds it; in prefill, bandwidth.
#include "kernels/cuda/attention/fp8.cuh"
#include "kernels/cuda/attention/params.h"
#include "kernels/cuda/attention/rope.cuh"
#include "kernels/cuda/operand.cuh"
#include "kernels/cuda/prefetch.cuh"

namespace octavo::cuda {
namespace {

constexpr int kThreads = MlaStoreParams::kThreads;
// A lane's values, and a warp's.
constexpr int kQuad = 4, kWarpValues = kQuad * kWarpSize;
static_assert(kIndexWidth == kWarpValues && kQkRopeDim == 2 * kWarpSize);

OCTAVO_DEVICE float sum_of_squares(const float (&values)[kQuad]) {
  return values[0] * values[0] + values[1] * values[1] + values[2] * values[2] + values[3] * values[3];
}

OCTAVO_DEVICE void scale_by(float (&values)[kQuad], float scale, const float (&weights)[kQuad]) {
#pragma unroll
  for (int i = 0; i < kQuad; i++) values[i] = values[i] * scale * weights[i];
}

// A warp's values, as block `block` of a key.
OCTAVO_DEVICE void store_block(uint8_t* cache, bool fp8, int width, size_t slot, int block, int lane,
                               const float (&values)[kQuad]) {
  if (fp8) return store_fp8_block(cache, Fp8Layout{width}, slot, block, lane, values);
  uint2* to = reinterpret_cast<uint2*>(cache + 2 * (slot * width + block * kWarpValues));
  to[lane] = {pack_halves(values[0], values[1]), pack_halves(values[2], values[3])};
}

OCTAVO_DEVICE void store_latent_key(const MlaStoreParams& p, size_t row, size_t slot, int lane) {
  constexpr int kPasses = kKvLoraRank / kWarpValues;
  const float* input = p.input + row * kKeyWidth;
  float values[kPasses][kQuad], weights[kPasses][kQuad], squares = 0;
#pragma unroll
  for (int pass = 0; pass < kPasses; pass++) {
    load_floats(values[pass], input + pass * kWarpValues + kQuad * lane);
    load_floats(weights[pass], p.weight + pass * kWarpValues + kQuad * lane);
    squares += sum_of_squares(values[pass]);
  }
  float2 pair = load_pair(input + kKvLoraRank + 2 * lane);
  apply_rope(pair.x, pair.y, load_pair(p.cos_sin + row * kQkRopeDim + 2 * lane));
  const size_t rope_at = p.fp8 ? Fp8Layout{kKeyWidth}.halves_at(slot) : 2 * (slot * kKeyWidth + kKvLoraRank);
  reinterpret_cast<Half2*>(p.cache + rope_at)[lane] = pack_halves(pair.x, pair.y);

  const float scale = rsqrtf(warp_sum(squares) / kKvLoraRank + p.epsilon);
#pragma unroll
  for (int pass = 0; pass < kPasses; pass++) {
    scale_by(values[pass], scale, weights[pass]);
    store_block(p.cache, p.fp8, kKeyWidth, slot, pass, lane, values[pass]);
  }
}

OCTAVO_DEVICE void store_index_key(const MlaStoreParams& p, size_t row, size_t slot, int lane) {
  float values[kQuad], weights[kQuad], biases[kQuad];
  load_floats(values, p.index_input + row * kIndexWidth + kQuad * lane);
  load_floats(weights, p.index_weight + kQuad * lane);
  load_floats(biases, p.index_bias + kQuad * lane);
  const float mean = warp_sum(values[0] + values[1] + values[2] + values[3]) / kIndexWidth;
#pragma unroll
  for (float& value : values) value -= mean;
  scale_by(values, rsqrtf(warp_sum(sum_of_squares(values)) / kIndexWidth + p.index_epsilon), weights);
#pragma unroll
  for (int i = 0; i < kQuad; i++) values[i] += biases[i];

  constexpr int kRopeLanes = kQkRopeDim / kQuad, kHalfLanes = kRopeLanes / 2;
  const float* cos_sin = p.cos_sin + row * kQkRopeDim;
  if (p.index_is_neox) {
#pragma unroll
    for (int i = 0; i < kQuad; i++) {
      const float partner = __shfl_xor_sync(kAllLanes, values[i], kHalfLanes);
      const float2 by = load_pair(cos_sin + 2 * (lane % kHalfLanes * kQuad + i));
      if (lane < kRopeLanes) values[i] = values[i] * by.x + partner * (lane < kHalfLanes ? -by.y : by.y);
    }
  } else if (lane < kRopeLanes) {
    apply_rope(values[0], values[1], load_pair(cos_sin + kQuad * lane));
    apply_rope(values[2], values[3], load_pair(cos_sin + kQuad * lane + 2));
  }
  store_block(p.index_cache, p.index_fp8, kIndexWidth, slot, 0, lane, values);
}

OCTAVO_DEVICE void normalize_query(const MlaStoreParams& p, size_t row, bool padding) {
  constexpr int kWarps = kThreads / kWarpSize;
  __shared__ float warp_squares[kWarps];
  const float* input = p.query_input + row * p.query_width;
  float values[kQuad], weights[kQuad], squares = 0;
#pragma unroll 4
  for (int column = kQuad * threadIdx.x; column < p.query_width; column += kQuad * kThreads) {
    load_floats(values, input + column);
    squares += sum_of_squares(values);
  }
  squares = warp_sum(squares);
  if (threadIdx.x % kWarpSize == 0) warp_squares[threadIdx.x / kWarpSize] = squares;
  __syncthreads();
  const float scale = rsqrtf(warp_sum<kWarps>(warp_squares[threadIdx.x % kWarps]) / p.query_width + p.epsilon);

  uint8_t* output = p.query_output + row * operand_row_size(p.query_width);
#pragma unroll 4
  for (int column = kQuad * threadIdx.x; column < p.query_width; column += kQuad * kThreads) {
    load_floats(values, input + column);
    load_floats(weights, p.query_weight + column);
    scale_by(values, scale, weights);
    if (padding) values[0] = values[1] = values[2] = values[3] = 0;
    store_operand(output, p.query_width, column, values);
  }
}

}  // namespace

extern "C" __global__ void __launch_bounds__(kThreads) mla_store_kv(const MlaStoreParams p) {
  await_previous_launch();
  if (prefetched_instead(p.prefetch)) return;
  const Row row = p.rows[blockIdx.x];
  if (blockIdx.y == 1) return normalize_query(p, blockIdx.x, row.position < 0);
  const int slot = p.shard.count == 1 ? row.slot : p.shard.own_slot(row.slot);
  if (row.position < 0 || slot < 0) return;
  const int warp = threadIdx.x / kWarpSize, lane = threadIdx.x % kWarpSize;
  if (warp == 0) store_latent_key(p, blockIdx.x, slot, lane);
  if (warp == 1 && p.index_cache) store_index_key(p, blockIdx.x, slot, lane);
}

}  // namespace octavo::cuda
