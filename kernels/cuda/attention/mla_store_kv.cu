// cache[slot] = [rms(latent) * weight | rope(k_rope)], index cache[slot] = rope(layer_norm(index key)), and
// query = rms(query input) * weight as an operand.
//
// Block (row, 0) writes the caches, a warp each with its values in registers, and block (row, 1) normalises the query.
// With pools, the row that ends one makes its key, and a third warp keeps the inputs that later launches may need.
// In decode one trip to memory bounds it; in prefill, bandwidth.
#include <cfloat>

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

template <bool kRope>
OCTAVO_DEVICE void store_latent_key(const MlaStoreParams& p, size_t row, size_t slot, int lane) {
  constexpr int kPasses = kKvLoraRank / kWarpValues;
  const float* input = p.input + row * key_width(kRope);
  float values[kPasses][kQuad], weights[kPasses][kQuad], squares = 0;
#pragma unroll
  for (int pass = 0; pass < kPasses; pass++) {
    load_floats(values[pass], input + pass * kWarpValues + kQuad * lane);
    load_floats(weights[pass], p.weight + pass * kWarpValues + kQuad * lane);
    squares += sum_of_squares(values[pass]);
  }
  if constexpr (kRope) {
    float2 pair = load_pair(input + kKvLoraRank + 2 * lane);
    apply_rope(pair.x, pair.y, load_pair(p.cos_sin + row * kQkRopeDim + 2 * lane));
    const size_t rope_at = p.fp8 ? Fp8Layout{kKeyWidth}.halves_at(slot) : 2 * (slot * kKeyWidth + kKvLoraRank);
    reinterpret_cast<Half2*>(p.cache + rope_at)[lane] = pack_halves(pair.x, pair.y);
  }

  const float scale = rsqrtf(warp_sum(squares) / kKvLoraRank + p.epsilon);
#pragma unroll
  for (int pass = 0; pass < kPasses; pass++) {
    scale_by(values[pass], scale, weights[pass]);
    store_block(p.cache, p.fp8, key_width(kRope), slot, pass, lane, values[pass]);
  }
}

OCTAVO_DEVICE void normalize_index_key(const MlaStoreParams& p, const float* input, int lane, float (&values)[kQuad]) {
  float weights[kQuad], biases[kQuad];
  load_floats(values, input + kQuad * lane);
  load_floats(weights, p.index_weight + kQuad * lane);
  load_floats(biases, p.index_bias + kQuad * lane);
  const float mean = warp_sum(values[0] + values[1] + values[2] + values[3]) / kIndexWidth;
#pragma unroll
  for (float& value : values) value -= mean;
  scale_by(values, rsqrtf(warp_sum(sum_of_squares(values)) / kIndexWidth + p.index_epsilon), weights);
#pragma unroll
  for (int i = 0; i < kQuad; i++) values[i] += biases[i];
}

template <bool kRope>
OCTAVO_DEVICE void store_index_key(const MlaStoreParams& p, size_t row, size_t slot, int lane) {
  float values[kQuad];
  normalize_index_key(p, p.index_input + row * kIndexWidth, lane, values);
  constexpr int kRopeLanes = kQkRopeDim / kQuad, kHalfLanes = kRopeLanes / 2;
  const float* cos_sin = p.cos_sin + row * kQkRopeDim;
  if (kRope && p.index_is_neox) {
#pragma unroll
    for (int i = 0; i < kQuad; i++) {
      const float partner = __shfl_xor_sync(kAllLanes, values[i], kHalfLanes);
      const float2 by = load_pair(cos_sin + 2 * (lane % kHalfLanes * kQuad + i));
      if (lane < kRopeLanes) values[i] = values[i] * by.x + partner * (lane < kHalfLanes ? -by.y : by.y);
    }
  } else if (kRope && lane < kRopeLanes) {
    apply_rope(values[0], values[1], load_pair(cos_sin + kQuad * lane));
    apply_rope(values[2], values[3], load_pair(cos_sin + kQuad * lane + 2));
  }
  store_block(p.index_cache, p.index_fp8, kIndexWidth, slot, 0, lane, values);
}

OCTAVO_DEVICE int own_slot(const MlaStoreParams& p, int slot) {
  return p.shard.count == 1 ? slot : p.shard.own_slot(slot);
}

// Of the pool that row `last` ends. Its first `earlier` tokens came before this launch. The softmax is online.
OCTAVO_DEVICE void store_pool(const MlaStoreParams& p, int last, int earlier, int lane) {
  const PoolInputs& pool = p.pool;
  const Row row = p.rows[last];
  float sums[kQuad] = {}, totals[kQuad] = {}, largest[kQuad] = {-FLT_MAX, -FLT_MAX, -FLT_MAX, -FLT_MAX};
#pragma unroll 4
  for (int place = 0; place < pool.size; place++) {
    const int back = pool.size - 1 - place;
    const PoolInputs::Token token =
        place < earlier ? pool.in_ring(row.sequence, row.position - back) : pool.in_row(last - back);
    float values[kQuad], gates[kQuad], apes[kQuad];
    load_floats(gates, token.gates + kQuad * lane);
    load_floats(apes, p.ape + place * kIndexWidth + kQuad * lane);
    normalize_index_key(p, token.key, lane, values);
#pragma unroll
    for (int i = 0; i < kQuad; i++) {
      const float logit = gates[i] + apes[i], higher = fmaxf(largest[i], logit);
      const float decay = __expf(largest[i] - higher), weight = __expf(logit - higher);
      sums[i] = sums[i] * decay + values[i] * weight, totals[i] = totals[i] * decay + weight, largest[i] = higher;
    }
  }
#pragma unroll
  for (int i = 0; i < kQuad; i++) sums[i] = __fdividef(sums[i], totals[i]);
  const int shift = __ffs(pool.size) - 1, slot = own_slot(p, row.slot);
  if (slot >= 0) store_block(p.index_cache, p.index_fp8, kIndexWidth, slot >> shift, 0, lane, sums);
  const Row moved = p.gathered_rows ? p.gathered_rows[last] : padding_row();
  if (moved.position >= 0) store_block(p.gathered_cache, p.index_fp8, kIndexWidth, moved.slot >> shift, 0, lane, sums);
}

// How many of the launch's rows from `first` on are one sequence's. Each round narrows it down 32 times.
OCTAVO_DEVICE int run_length(const PoolInputs& pool, int first, int lane) {
  int last = 0;
  for (int step = pool.continues(first, kWarpSize) ? kWarpSize * kWarpSize : 1; step > 0; step /= kWarpSize)
    last += step * (__popc(__ballot_sync(kAllLanes, pool.continues(first, last + lane * step))) - 1);
  return last + 1;
}

// Only the warp of a sequence's first row touches its ring, so nothing is overwritten before it is read.
OCTAVO_DEVICE void update_ring(const MlaStoreParams& p, int first, const Row& row, int lane) {
  const PoolInputs& pool = p.pool;
  const int count = run_length(pool, first, lane), earlier = row.position & (pool.size - 1);
  if (earlier > 0 && earlier + count >= pool.size) store_pool(p, first + pool.size - 1 - earlier, earlier, lane);
#pragma unroll 4
  for (int i = max(count - pool.kept_rows(), 0); i < count; i++) {
    const auto [key, gates] = pool.in_row(first + i);
    float4* to = reinterpret_cast<float4*>(pool.recent_at(row.sequence, row.position + i));
    to[lane] = load_quad(key + kQuad * lane), to[kWarpSize + lane] = load_quad(gates + kQuad * lane);
  }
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

template <bool kRope>
OCTAVO_DEVICE void store_keys(const MlaStoreParams& p) {
  if (prefetched_instead(p.prefetch)) return;
  const Row row = p.rows[blockIdx.x];
  if (blockIdx.y == 1) return normalize_query(p, blockIdx.x, row.position < 0);
  if (row.position < 0) return;
  const int slot = own_slot(p, row.slot), warp = threadIdx.x / kWarpSize, lane = threadIdx.x % kWarpSize;
  if (warp == 0 && slot >= 0) store_latent_key<kRope>(p, blockIdx.x, slot, lane);
  if (!kRope && p.pool.size > 0) {
    const bool ends_pool = ((row.position + 1) & (p.pool.size - 1)) == 0;
    if (warp == 1 && ends_pool && p.pool.continues(blockIdx.x, 1 - p.pool.size)) store_pool(p, blockIdx.x, 0, lane);
    if (warp == 2 && !p.pool.continues(blockIdx.x, -1)) update_ring(p, blockIdx.x, row, lane);
  } else if (warp == 1 && slot >= 0 && p.index_cache) {
    store_index_key<kRope>(p, blockIdx.x, slot, lane);
  }
}

}  // namespace

extern "C" __global__ void __launch_bounds__(kThreads) mla_store_kv(const MlaStoreParams p) {
  await_previous_launch();
  store_keys<true>(p);
}

extern "C" __global__ void __launch_bounds__(kThreads, 4) mla_store_kv_nope(const __grid_constant__ MlaStoreParams p) {
  await_previous_launch();
  store_keys<false>(p);
}

}  // namespace octavo::cuda
