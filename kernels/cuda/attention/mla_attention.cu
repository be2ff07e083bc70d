// Absorbed MLA: output[column] = sum over t of softmax(scale * query[column] . key[t]) key[t][:512].
//
// Keys are 576 float16 values, or 512 without RoPE, in the paged cache, taken in order or gathered by a selection. A
// block serves up to 24 columns that see the same keys: heads of one row, or of a prompt's neighbouring rows. Columns
// lie along an mma's n, so eight heads fill it: scores = K Q^T and output^T = V^T P, both from one copy of a 16-key
// tile in shared memory.
//
// The four warps divide the key's width, 128 latent and 16 RoPE values each. So a warp keeps its slice of the queries
// and of the output in registers, and copies in only the bytes that it reads. They synchronize once a tile, to add up
// their partial scores; each then runs the same online softmax. Where blocks would be few, split-KV divides the keys
// among several, and mla_merge_splits.cu follows.
//
// In an FP8 cache a warp's 128 latent values are one block. Its codes are widened in registers, for each matmul, and
// its scale is applied in float32: to the warp's share of the score, and to the key's weight.
//
// At 8 columns the gather from L2 bounds the speed, at 24 the tensor cores do, and at one row, latency.
#include "kernels/cuda/attention/mla_tiles.cuh"
#include "kernels/cuda/attention/rope.cuh"
#include "kernels/cuda/prefetch.cuh"

namespace octavo::cuda {
namespace {

constexpr int kWarps = MlaParams::kWarps, kThreads = MlaParams::kThreads, kKeyStride = MlaParams::kKeyStride;

// For FP8. A key's gain is its scale times kFp8Gain. Weights are multiplied by gain / `max_gain`, the greatest gain so
// far, so that none can overflow float16. The sums are relative to `max_gain` too.
struct Gains {
  float of_keys[2];  // lane / 4 and lane / 4 + 8
  float max_gain = 0, inverse_max_gain = 0;
};

// A warp's state for eight columns. Arrays of two are for the two columns of which a lane holds results.
template <bool kFp8>
struct Group {
  // Weights are exp2(score - maximum + kExponentOffset), where the maximum may lag by kMaxLag: at most 2^14, and clear
  // of float16's subnormals. The lag spares most tiles the search for a maximum and the rescaling.
  static constexpr float kExponentOffset = 8, kMaxLag = 6;

  Half2 queries[kSteps][2];
  float score_scale[2];
  float sums[kLatentSteps][4] = {};
  float maximum[2] = {-FLT_MAX, -FLT_MAX}, total[2] = {};

  template <bool kRope>
  OCTAVO_DEVICE void load_queries(const MlaParams& p, const WorkItem& item, int first_column, int warp, int lane) {
    float2 values[kSteps][2] = {};
    size_t row;
    int head;
    if (item.locate(p, first_column + lane / 4, row, head)) {
      const size_t column = row * p.heads + head;
#pragma unroll
      for (int half = 0; half < 2; half++) {
        const int offset = 8 * half + lane % 4 * 2;
        const float* latent =
            p.q_absorbed + column * kKvLoraRank + warp * kWarpLatent + TileReader<kFp8>::query_offset(lane, half);
#pragma unroll
        for (int step = 0; step < kLatentSteps; step++) values[step][half] = load_pair(latent + step * kStepValues);
        if (!kRope) continue;
        float2& pair = values[kLatentSteps][half];
        pair = load_pair(p.q_rope + column * kQkRopeDim + warp * kWarpRope + offset);
        apply_rope(pair.x, pair.y, load_pair(p.cos_sin + row * kQkRopeDim + warp * kWarpRope + offset));
      }
    }
    float largest = 0;
#pragma unroll
    for (int i = 0; i < 2 * kSteps; i++) {
      largest = fmaxf(largest, fmaxf(fabsf(values[i / 2][i % 2].x), fabsf(values[i / 2][i % 2].y)));
    }
    const OperandScale narrowing(warp_max<4>(largest));
#pragma unroll
    for (int i = 0; i < 2 * kSteps; i++) {
      queries[i / 2][i % 2] = narrowing.narrow(values[i / 2][i % 2].x, values[i / 2][i % 2].y);
    }
    constexpr float kLog2E = 1.44269504f;
#pragma unroll
    for (int i = 0; i < 2; i++) {
      score_scale[i] = __shfl_sync(kAllLanes, narrowing.scale, lane % 4 * 8 + 4 * i) * (p.scale * kLog2E);
    }
  }

  // From a tile's scores to its weights, as the B operand of V^T P.
  OCTAVO_DEVICE void weigh(float (&scores)[4], const Gains& gains, Half2 (&weights)[2]) {
    const float highest[] = {fmaxf(scores[0], scores[2]), fmaxf(scores[1], scores[3])};
    if (__any_sync(kAllLanes, fmaxf(highest[0] - maximum[0], highest[1] - maximum[1]) > kMaxLag)) {
#pragma unroll
      for (int i = 0; i < 2; i++) {
        const float new_maximum = fmaxf(maximum[i], warp_max<8, 4>(highest[i]));
        const float decay = fast_exp2(maximum[i] - new_maximum);
        maximum[i] = new_maximum;
        total[i] *= decay;
#pragma unroll
        for (auto& sum : sums) sum[i] *= decay, sum[i + 2] *= decay;
      }
    }
#pragma unroll
    for (int i = 0; i < 4; i++) {
      scores[i] = fast_exp2(scores[i] - maximum[i % 2] + kExponentOffset);
      total[i % 2] += scores[i];
      if constexpr (kFp8) scores[i] *= gains.of_keys[i / 2] * gains.inverse_max_gain;
    }
    weights[0] = transpose_matrix(pack_halves(scores[0], scores[1]));
    weights[1] = transpose_matrix(pack_halves(scores[2], scores[3]));
  }

  // Lays the weighted means out by column. A column that saw no key gets zeros, and a log-sum of minus infinity.
  OCTAVO_DEVICE void store_means(const ItemOutput& output, const Gains& gains, uint8_t* means, int first_column,
                                 int lane) const {
    float inverse[2];
#pragma unroll
    for (int i = 0; i < 2; i++) {
      const float sum = warp_sum<8, 4>(total[i]);
      inverse[i] = sum > 0 ? __fdividef(kNarrowing, sum) : 0;
      if (lane < 4) output.store_log_sum(first_column + 2 * lane + i, maximum[i] + __log2f(sum));
    }
    if constexpr (kFp8) {
#pragma unroll
      for (int i = 0; i < 2; i++) {
        Half2* to = reinterpret_cast<Half2*>(means + (first_column + lane % 4 * 2 + i) * kKeyStride) + lane / 4;
        const float factor = inverse[i] * gains.max_gain;
#pragma unroll
        for (int step = 0; step < kLatentSteps; step++) {
          to[8 * step] = pack_halves(sums[step][i] * factor, sums[step][i + 2] * factor);
        }
      }
    } else {
      Half2* to = reinterpret_cast<Half2*>(means + (first_column + lane / 4) * kKeyStride) + lane % 4;
#pragma unroll
      for (int i = 0; i < 2 * kLatentSteps; i++) {
        const float* pair = &sums[i / 2][i % 2 * 2];
        to[4 * i] = transpose_matrix(pack_halves(pair[0] * inverse[0], pair[1] * inverse[1]));
      }
    }
  }
};

template <int kGroups>
OCTAVO_DEVICE void take_gains(const TileReader<true>& tile, Gains& gains, Group<true> (&groups)[kGroups]) {
  gains.of_keys[0] = tile.gain(0), gains.of_keys[1] = tile.gain(1);
  const float highest = fmaxf(gains.of_keys[0], gains.of_keys[1]);
  if (!__any_sync(kAllLanes, highest > gains.max_gain)) return;
  const float max_gain = warp_max<8, 4>(highest);
  gains.inverse_max_gain = __uint_as_float(inverse_power_bits(__float_as_uint(max_gain)));
  const float decay = gains.max_gain * gains.inverse_max_gain;
  gains.max_gain = max_gain;
#pragma unroll
  for (auto& group : groups) {
#pragma unroll
    for (int i = 0; i < 4 * kLatentSteps; i++) group.sums[i / 4][i % 4] *= decay;
  }
}

// Leaves this warp's partial scores for a tile at `exchange[group * kThreads]`.
template <bool kRope, bool kFp8, int kGroups>
OCTAVO_DEVICE void score_tile(const Group<kFp8> (&groups)[kGroups], const TileReader<kFp8>& tile, const Gains& gains,
                              float4* exchange) {
  // One group alone would wait for each mma before the next.
  constexpr int kChains = kGroups == 1 ? 2 : 1;
  float scores[kGroups][kChains][4] = {};
  tile.template for_keys<kRope>([&](int step, const Half2(&fragment)[4]) {
#pragma unroll
    for (int g = 0; g < kGroups; g++) {
      if (kFp8 && step == kLatentSteps) {
#pragma unroll
        for (int i = 0; i < 4 * kChains; i++) scores[g][i / 4][i % 4] *= gains.of_keys[i % 4 / 2];
      }
      mma(scores[g][step % kChains], fragment, groups[g].queries[step][0], groups[g].queries[step][1]);
    }
  });
#pragma unroll
  for (int g = 0; g < kGroups; g++) {
    const auto scaled = [&](int i) {
      return (kChains == 1 ? scores[g][0][i] : scores[g][0][i] + scores[g][kChains - 1][i]) *
             groups[g].score_scale[i % 2] * (kFp8 && !kRope ? gains.of_keys[i / 2] : 1);
    };
    exchange[g * kThreads] = {scaled(0), scaled(1), scaled(2), scaled(3)};
  }
}

// Every warp adds the partial scores in the same order, so all get the same bits.
OCTAVO_DEVICE void add_partial_scores(const float4* shares, float (&scores)[4]) {
  float4 sum = shares[0];
#pragma unroll
  for (int warp = 1; warp < kWarps; warp++) {
    const float4 share = shares[warp * kWarpSize];
    sum = {sum.x + share.x, sum.y + share.y, sum.z + share.z, sum.w + share.w};
  }
  scores[0] = sum.x, scores[1] = sum.y, scores[2] = sum.z, scores[3] = sum.w;
}

template <bool kFp8, bool kRope, int kGroups, int kStages>
OCTAVO_DEVICE void mla_attention(const MlaParams& p) {
  constexpr int kStageBytes = kTileKeys * TileShape<kFp8>::kStride;
  static_assert(kGroups * kGroupColumns * kKeyStride <= kStages * kStageBytes, "the stages hold the means at the end");
  extern __shared__ __align__(128) uint8_t stages[];
  WorkItem item;
  if (prefetched_instead(p.prefetch) || !item.find(p)) return;
  const ItemOutput output(p, item);
  if (item.end_key == 0) return output.store_zeros();

  const int warp = threadIdx.x / kWarpSize, lane = threadIdx.x % kWarpSize;
  const auto stage_of = [](unsigned tile) { return shared_address(stages) + tile % kStages * kStageBytes; };
  const TileCopier<kFp8, kRope> copier(p, item, warp, lane);
  int slots[kStages + 1];
#pragma unroll
  for (int tile = 0; tile <= kStages; tile++) slots[tile] = copier.look_up(item.first_key + tile * kTileKeys);
#pragma unroll
  for (int tile = 0; tile < kStages; tile++) {
    if (item.first_key + tile * kTileKeys < item.end_key) copier.start(stage_of(tile), slots[tile]);
    commit_copies();
  }
  int next_slot = slots[kStages];

  Gains gains;
  Group<kFp8> groups[kGroups];
#pragma unroll
  for (int g = 0; g < kGroups; g++) groups[g].template load_queries<kRope>(p, item, g * kGroupColumns, warp, lane);

  for (int tile = 0, first = item.first_key; first < item.end_key; tile++, first += kTileKeys) {
    const uint32_t stage = stage_of(tile);
    // The exchange is double-buffered, so one barrier a tile is enough.
    float4* exchange = reinterpret_cast<float4*>(stages + kStages * kStageBytes) + (tile & 1) * kGroups * kThreads;
    wait_for_copies<kStages - 1>();
    __syncwarp();
    const TileReader<kFp8> reader(stage, warp, lane);
    if constexpr (kFp8) take_gains(reader, gains, groups);
    score_tile<kRope>(groups, reader, gains, exchange + threadIdx.x);
    __syncthreads();

    Half2 weights[kGroups][2];
#pragma unroll
    for (int g = 0; g < kGroups; g++) {
      float scores[4];
      add_partial_scores(exchange + g * kThreads + lane, scores);
      // The causal mask, which also covers keys past the end.
      if (first + kTileKeys > item.first_row_keys) {
#pragma unroll
        for (int i = 0; i < 4; i++) {
          const int key = first + lane / 4 + i / 2 * 8, column = g * kGroupColumns + lane % 4 * 2 + i % 2;
          const int masked_rows = key + 1 - item.first_row_keys;
          if (column < masked_rows * p.item_heads) scores[i] = minus_infinity();
        }
      }
      groups[g].weigh(scores, gains, weights[g]);
    }

    reader.for_values([&](int step, const Half2(&fragment)[4]) {
#pragma unroll
      for (int g = 0; g < kGroups; g++) mma(groups[g].sums[step], fragment, weights[g][0], weights[g][1]);
    });

    __syncwarp();
    if (first + kStages * kTileKeys < item.end_key) {
      copier.start(stage, next_slot);
      next_slot = copier.look_up(first + (kStages + 1) * kTileKeys);
    }
    commit_copies();
  }

  // In FP8 a warp's means cover other warps' slices.
  if constexpr (kFp8) __syncthreads();
  uint8_t* means = stages + 2 * warp * kWarpLatent;
#pragma unroll
  for (int g = 0; g < kGroups; g++) groups[g].store_means(output, gains, means, g * kGroupColumns, lane);
  __syncwarp();
  output.finish(means);
}

}  // namespace

// Two blocks of two stages share a multiprocessor. Where a block has one to itself, four stages hide more latency.
// FP8 stages are small enough for two blocks to have three or four.
#define OCTAVO_MLA_KERNEL(name, fp8, rope, groups, stages)                                               \
  extern "C" __global__ void __launch_bounds__(kThreads) name##_##groups##_##stages(const MlaParams p) { \
    await_previous_launch();                                                                             \
    mla_attention<fp8, rope, groups, stages>(p);                                                         \
  }
#define OCTAVO_MLA(name, fp8, groups, stages)        \
  OCTAVO_MLA_KERNEL(name, fp8, true, groups, stages) \
  OCTAVO_MLA_KERNEL(name##_nope, fp8, false, groups, stages)
OCTAVO_MLA(mla_attention, false, 1, 2)
OCTAVO_MLA(mla_attention, false, 2, 2)
OCTAVO_MLA(mla_attention, false, 3, 2)
OCTAVO_MLA(mla_attention, false, 1, 4)
OCTAVO_MLA(mla_attention_fp8, true, 1, 4)
OCTAVO_MLA(mla_attention_fp8, true, 2, 3)
OCTAVO_MLA(mla_attention_fp8, true, 3, 3)

}  // namespace octavo::cuda
