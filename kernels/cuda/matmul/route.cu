// The MoE router, all in float32: logits = weight input, then each row's top-k experts by gate(logits) + bias.
//
//   route_gemv     1 to 8 rows in one launch. A block takes four experts, which share its reading of the rows, and the
//                  last block to finish chooses for every row. Latency and the L2 cache's bandwidth bound it.
//   route_batch    up to 256 rows in one launch. A block makes 16 rows x 256 experts over its split of K,
//                  from two stages of shared memory, and the last block to finish those rows chooses for them. The
//                  L2 cache's bandwidth bounds it.
//   route_logits   more rows: the same with 64 rows x 64 experts, and no choosing. The float32 rate bounds it.
//   route_top_k    a warp adds up a row's splits and chooses.
#include "kernels/cuda/matmul/last_block.cuh"
#include "kernels/cuda/matmul/params.h"
#include "kernels/cuda/prefetch.cuh"
#include "kernels/score_order.h"

namespace octavo::cuda {
namespace {

// Keys order scores as unsigned integers do. Below every number come NaN, then experts that are out of the running.
constexpr uint32_t kTaken = 0, kOutsideGroups = 1, kNotANumber = 2;

OCTAVO_DEVICE uint32_t key_of(float score) { return max(score_order(__float_as_uint(score)), kNotANumber); }

// Undoes `score_order`: a key with its top bit set is a positive float's bits, and any other a negative one's, negated.
OCTAVO_DEVICE float score_of(uint32_t key) {
  return key <= kNotANumber ? -INFINITY : __uint_as_float(key >> 31 ? key & 0x7fffffffu : 0 - key);
}

OCTAVO_DEVICE float dot(float4 a, float4 b, float sum) {
  return fmaf(a.w, b.w, fmaf(a.z, b.z, fmaf(a.y, b.y, fmaf(a.x, b.x, sum))));
}

// Of two lanes `distance` apart, the lower gets the sum of their `a`, and the higher that of their `b`.
OCTAVO_DEVICE float sum_in_pairs(float a, float b, unsigned distance) {
  const bool higher = threadIdx.x & distance;
  return (higher ? b : a) + __shfl_xor_sync(kAllLanes, higher ? a : b, distance);
}

// One warp's top-k for one row.
class TopK {
 public:
  OCTAVO_DEVICE TopK(const RouteParams& params, uint32_t* shared)
      : params_(params),
        lane_(threadIdx.x % kWarpSize),
        keys_(shared + threadIdx.x / kWarpSize * params.choice_words()),
        group_keys_(keys_ + params.experts),
        gates_(reinterpret_cast<float*>(group_keys_ + params.groups)),
        chosen_gates_(gates_ + params.experts) {}

  template <int kSplitsAtOnce>
  OCTAVO_DEVICE void choose(int row) const {
    int32_t* chosen = params_.chosen + size_t(row) * params_.used;
    float* weights = params_.weights + size_t(row) * params_.used;
    const int position = params_.tokens[row].position;
    reduce_split_k<kSplitsAtOnce>(row);
    if (position < 0) {
      for (int i = lane_; i < params_.used; i += kWarpSize) chosen[i] = -1, weights[i] = 0;
      return;
    }
    if (params_.softmax) softmax();
    __syncwarp();
    if (params_.groups > 1) keep_best_groups();

    const float total = params_.experts <= kExpertsAtOnce * kWarpSize       ? take_best<kExpertsAtOnce>(chosen)
                        : params_.experts <= 2 * kExpertsAtOnce * kWarpSize ? take_best<2 * kExpertsAtOnce>(chosen)
                                                                            : take_best<0>(chosen);
    const float divisor = params_.normalize ? total + 1e-20f : 1;
    for (int i = lane_; i < params_.used; i += kWarpSize) weights[i] = params_.scale * chosen_gates_[i] / divisor;
    __syncwarp();
  }

 private:
  static constexpr int kExpertsAtOnce = 8;

  // Each round is a trip to the L2 cache, so it asks for many values before it adds any. Under a sigmoid gate this
  // makes the keys. Under softmax it leaves the logits and the biases for `softmax`.
  template <int kSplitsAtOnce>
  OCTAVO_DEVICE void reduce_split_k(int row) const {
    const int experts = params_.experts;
#pragma unroll 1
    for (int first = lane_; first < experts; first += kExpertsAtOnce * kWarpSize) {
      float sums[kExpertsAtOnce] = {}, biases[kExpertsAtOnce] = {};
#pragma unroll
      for (int i = 0; i < kExpertsAtOnce; ++i) {
        if (params_.bias) biases[i] = __ldg(params_.bias + min(first + i * kWarpSize, experts - 1));
      }
#pragma unroll 1
      for (int split = 0; split < params_.splits; split += kSplitsAtOnce) {
        float parts[kSplitsAtOnce][kExpertsAtOnce];
#pragma unroll
        for (int s = 0; s < kSplitsAtOnce; ++s) {
          const float* logits = params_.logits + (size_t(split + s) * params_.rows + row) * experts + first;
#pragma unroll
          for (int i = 0; i < kExpertsAtOnce; ++i) {
            const bool exists = split + s < params_.splits && first + i * kWarpSize < experts;
            // Other blocks may have written these during this launch, so they must not come from the L1 cache.
            parts[s][i] = exists ? __ldcg(logits + i * kWarpSize) : 0;
          }
        }
#pragma unroll
        for (int at = 0; at < kSplitsAtOnce * kExpertsAtOnce; ++at)
          sums[at % kExpertsAtOnce] += parts[at / kExpertsAtOnce][at % kExpertsAtOnce];
      }
#pragma unroll
      for (int i = 0; i < kExpertsAtOnce; ++i) {
        const int expert = first + i * kWarpSize;
        const float gate = params_.softmax ? sums[i] : 1 / (1 + expf(-sums[i]));
        const uint32_t key = params_.softmax ? __float_as_uint(biases[i]) : key_of(gate + biases[i]);
        if (expert < experts) gates_[expert] = gate, keys_[expert] = key;
      }
    }
  }

  OCTAVO_DEVICE void softmax() const {
    const int experts = params_.experts;
    float largest = -INFINITY, total = 0;
    for (int e = lane_; e < experts; e += kWarpSize) largest = fmaxf(largest, gates_[e]);
    largest = warp_max(largest);
    for (int e = lane_; e < experts; e += kWarpSize) total += expf(gates_[e] - largest);
    total = warp_sum(total);
    for (int e = lane_; e < experts; e += kWarpSize) {
      gates_[e] = expf(gates_[e] - largest) / total;
      keys_[e] = key_of(gates_[e] + __uint_as_float(keys_[e]));
    }
  }

  // Lists the chosen experts and their gates, and gives the gates' sum. A lane holds its kHeld keys in registers, or
  // with none reads them again for each choice.
  template <int kHeld>
  OCTAVO_DEVICE float take_best(int32_t* chosen) const {
    uint32_t held[kHeld + 1];
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      held[i] = lane_ + i * kWarpSize < params_.experts ? keys_[lane_ + i * kWarpSize] : kTaken;
    }
    float total = 0;
#pragma unroll 1
    for (int place = 0; place < params_.used; ++place) {
      int expert = INT32_MAX;
      if constexpr (kHeld > 0) {
        uint32_t largest = kTaken;
#pragma unroll
        for (int i = 0; i < kHeld; ++i) largest = max(largest, held[i]);
        largest = __reduce_max_sync(kAllLanes, largest);
#pragma unroll
        for (int i = kHeld - 1; i >= 0; --i) expert = held[i] == largest ? lane_ + i * kWarpSize : expert;
        expert = __reduce_min_sync(kAllLanes, expert);
#pragma unroll
        for (int i = 0; i < kHeld; ++i) held[i] = expert == lane_ + i * kWarpSize ? kTaken : held[i];
      } else {
        // Only the lane that takes a key reads it.
        expert = best(keys_, 0, params_.experts, -1);
        if (expert % kWarpSize == lane_) keys_[expert] = kTaken;
      }
      const float gate = gates_[expert];
      total += gate;
      if (lane_ == 0) chosen[place] = expert, chosen_gates_[place] = gate;
    }
    __syncwarp();
    return total;
  }

  // The lowest index with the largest key in [first, end), other than `skipped`.
  OCTAVO_DEVICE int best(const uint32_t* keys, int first, int end, int skipped) const {
    uint32_t largest = kTaken;
    int index = INT32_MAX;
    for (int i = first + lane_; i < end; i += kWarpSize) {
      if (i != skipped && keys[i] > largest) largest = keys[i], index = i;
    }
    return __reduce_min_sync(kAllLanes, largest == __reduce_max_sync(kAllLanes, largest) ? index : INT32_MAX);
  }

  OCTAVO_DEVICE void keep_best_groups() const {
    const int size = params_.experts / params_.groups;
    for (int group = 0; group < params_.groups; ++group) {
      const int first = group * size, top = best(keys_, first, first + size, -1);
      float sum = score_of(keys_[top]);
      if (!params_.softmax && size > 1) sum += score_of(keys_[best(keys_, first, first + size, top)]);
      if (lane_ == 0) group_keys_[group] = key_of(sum);
    }
    for (int kept = 0; kept < params_.groups_used; ++kept) {
      __syncwarp();
      const int group = best(group_keys_, 0, params_.groups, -1);
      __syncwarp();
      if (lane_ == 0) group_keys_[group] = kTaken;
    }
    __syncwarp();
    for (int e = lane_; e < params_.experts; e += kWarpSize) {
      if (group_keys_[e / size] != kTaken) keys_[e] = kOutsideGroups;
    }
    __syncwarp();
  }

  const RouteParams& params_;
  int lane_;
  uint32_t *keys_, *group_keys_;
  float *gates_, *chosen_gates_;
};

extern __shared__ __align__(16) uint32_t shared_words[];

// A block's logits over its split of K. Grid: (experts, rows, splits).
template <RouteTile kTile>
class RouterGemm {
 public:
  OCTAVO_DEVICE static void run(const RouteParams& params) {
    Stage* stages = reinterpret_cast<Stage*>(shared_words);
    const int steps = divide_up(params.hidden, RouteTile::kColumns);
    const int first = steps * blockIdx.z / params.splits, end = steps * (blockIdx.z + 1) / params.splits;
    // A thread has consecutive rows, and experts kExpertLanes apart.
    const int own_row = threadIdx.x / kExpertLanes * kRows, own_expert = threadIdx.x % kExpertLanes;
    const int row = blockIdx.y * kTile.rows + own_row, expert = blockIdx.x * kTile.experts + own_expert;

    float sums[kRows][kExperts] = {};
    fetch(params, first, stages[first % 2]);
#pragma unroll 1
    for (int step = first; step < end; ++step) {
      wait_for_copies<0>();
      __syncthreads();
      if (step + 1 < end) fetch(params, step + 1, stages[(step + 1) % 2]);
      if (row < params.rows && expert < params.experts) multiply(stages[step % 2], own_row, own_expert, sums);
    }
    float* logits = params.logits + (size_t{blockIdx.z} * params.rows + row) * params.experts + expert;
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
#pragma unroll
      for (int j = 0; j < kExperts; ++j) {
        if (row + i < params.rows && expert + kExpertLanes * j < params.experts)
          logits[i * params.experts + kExpertLanes * j] = sums[i][j];
      }
    }
  }

 private:
  static constexpr int kRows = kTile.own_rows, kExperts = kTile.own_experts, kExpertLanes = kTile.experts / kExperts;
  static constexpr int kQuads = RouteTile::kColumns / 4;
  // The rows, then the experts.
  using Stage = float4[kTile.rows + kTile.experts][kQuads + 1];
  static_assert(2 * sizeof(Stage) == kTile.shared_bytes());

  // `kCount` rows from `first` on. What lies outside the matrix becomes zeros.
  template <int kCount>
  OCTAVO_DEVICE static void fetch_rows(float4 (*to)[kQuads + 1], const float* matrix, int first, int height, int width,
                                       int step) {
    constexpr int kAtOnce = kTile.threads() / kQuads;
    const int quad = threadIdx.x % kQuads, column = step * RouteTile::kColumns + 4 * quad;
#pragma unroll
    for (int done = 0; done < kCount; done += kAtOnce) {
      const int line = done + threadIdx.x / kQuads;
      if (kCount % kAtOnce != 0 && line >= kCount) break;
      const float* from = matrix + size_t(min(first + line, height - 1)) * width + min(column, width - 4);
      copy_async_or_zero(shared_address(&to[line][quad]), from, first + line < height && column < width);
    }
  }

  OCTAVO_DEVICE static void fetch(const RouteParams& params, int step, Stage& stage) {
    fetch_rows<kTile.rows>(stage, params.input, blockIdx.y * kTile.rows, params.rows, params.hidden, step);
    fetch_rows<kTile.experts>(stage + kTile.rows, params.weight, blockIdx.x * kTile.experts, params.experts,
                              params.hidden, step);
    commit_copies();
  }

  OCTAVO_DEVICE static void multiply(const Stage& stage, int own_row, int own_expert, float (&sums)[kRows][kExperts]) {
#pragma unroll 2
    for (int quad = 0; quad < kQuads; ++quad) {
      float4 weights[kExperts];
#pragma unroll
      for (int j = 0; j < kExperts; ++j) weights[j] = stage[kTile.rows + own_expert + kExpertLanes * j][quad];
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
        const float4 input = stage[own_row + i][quad];
#pragma unroll
        for (int j = 0; j < kExperts; ++j) sums[i][j] = dot(weights[j], input, sums[i][j]);
      }
    }
  }
};

}  // namespace

extern "C" __global__ void __launch_bounds__(kMaxRouteWarps* kWarpSize, 1) route_gemv(const RouteParams params) {
  static_assert(kMaxGemvRows * kRouteExperts == kWarpSize && kRouteExperts == 4);
  __shared__ float warp_sums[kMaxRouteWarps][kWarpSize];
  if (prefetched_instead(params.prefetch)) return;
  const int lane = threadIdx.x % kWarpSize, warp = threadIdx.x / kWarpSize, warps = blockDim.x / kWarpSize;
  const int quads = params.hidden / 4, first_expert = blockIdx.x * kRouteExperts;

  // Lane 4r + e keeps row r's sum for expert e.
  float mine = 0;
#pragma unroll 1
  for (int first = 0; first < quads; first += kRouteLoads * blockDim.x) {
    float4 weights[kRouteLoads][kRouteExperts];
    int at[kRouteLoads];
#pragma unroll
    for (int i = 0; i < kRouteLoads; ++i) {
      at[i] = first + i * blockDim.x + threadIdx.x;
#pragma unroll
      for (int e = 0; e < kRouteExperts; ++e) {
        const float4* expert = reinterpret_cast<const float4*>(params.weight) + size_t(first_expert + e) * quads;
        weights[i][e] = at[i] < quads && first_expert + e < params.experts ? __ldg(expert + at[i]) : float4{};
      }
    }
    await_previous_launch();
#pragma unroll 2
    for (int row = 0; row < params.rows; ++row) {
      const float4* input = reinterpret_cast<const float4*>(params.input) + row * quads;
      float sums[kRouteExperts] = {};
#pragma unroll
      for (int i = 0; i < kRouteLoads; ++i) {
        const float4 values = input[min(at[i], quads - 1)];
#pragma unroll
        for (int e = 0; e < kRouteExperts; ++e) sums[e] = dot(weights[i][e], values, sums[e]);
      }
      const float sum = warp_sum<kWarpSize / 4, 4>(
          sum_in_pairs(sum_in_pairs(sums[0], sums[1], 1), sum_in_pairs(sums[2], sums[3], 1), 2));
      if (lane / kRouteExperts == row) mine += sum;
    }
  }
  warp_sums[warp][lane] = mine;
  __syncthreads();
  const int row = lane / kRouteExperts, expert = first_expert + lane % kRouteExperts;
  if (warp == 0 && row < params.rows && expert < params.experts) {
#pragma unroll
    for (int other = 1; other < kMaxRouteWarps; ++other) mine += other < warps ? warp_sums[other][lane] : 0;
    params.logits[row * params.experts + expert] = mine;
  }
  if (!is_last_block(params.arrivals, params.prefetch.first_block)) return;
  for (int own = warp; own < params.rows; own += warps) TopK(params, shared_words).choose<1>(own);
}

extern "C" __global__ void __launch_bounds__(kBatchRouteTile.threads(), 1) route_batch(const RouteParams params) {
  await_previous_launch();
  RouterGemm<kBatchRouteTile>::run(params);
  if (!is_last_block(params.arrivals + blockIdx.y, gridDim.x * gridDim.z)) return;
  const int warp = threadIdx.x / kWarpSize, first = blockIdx.y * kBatchRouteTile.rows;
  const int end = warp < params.top_k_warps ? min(first + kBatchRouteTile.rows, params.rows) : 0;
  for (int row = first + warp; row < end; row += params.top_k_warps) TopK(params, shared_words).choose<4>(row);
}

extern "C" __global__ void __launch_bounds__(kPromptRouteTile.threads(), 4) route_logits(const RouteParams params) {
  await_previous_launch();
  RouterGemm<kPromptRouteTile>::run(params);
}

// Grid: rows, one for each warp.
extern "C" __global__ void route_top_k(const RouteParams params) {
  await_previous_launch();
  const int row = (blockIdx.x * blockDim.x + threadIdx.x) / kWarpSize;
  if (row < params.rows) TopK(params, shared_words).choose<4>(row);
}

}  // namespace octavo::cuda
