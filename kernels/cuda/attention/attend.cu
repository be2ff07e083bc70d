// Absorbed MLA: output[column] = sum over t of softmax(scale * query[column] . key[t]) key[t][:512].
//
// Keys are 576 float16 values in the paged cache, taken in order or gathered by a selection. A block serves up to 24
// columns that see the same keys: heads of one row, or of a prompt's neighbouring rows. Columns lie along an mma's n,
// so eight heads fill it: scores = K Q^T and output^T = V^T P, both from one copy of a 16-key tile in shared memory.
//
// The four warps divide the key's width, 128 latent and 16 rotary values each. So a warp keeps its slice of the queries
// and of the output in registers, and copies in only the bytes that it reads. They meet once a tile, to add up their
// partial scores; each then runs the same online softmax. Where blocks would be few, the keys are cut into parts, and
// the last part to finish merges them.
//
// At 8 columns the gather from L2 bounds the speed, at 24 the tensor cores do, and at one row, latency.
#include "kernels/cuda/attention/attend_unit.cuh"
#include "kernels/cuda/attention/rope.cuh"

namespace octavo::cuda {
namespace {

constexpr int kWarps = AttendParams::kWarps, kThreads = AttendParams::kThreads, kKeyStride = AttendParams::kKeyStride;
// An mma's k, and its bytes in a key.
constexpr int kStepValues = 16, kStepBytes = 2 * kStepValues;
constexpr int kLatentSteps = kWarpLatent / kStepValues, kSteps = kLatentSteps + 1;
static_assert(kWarpRotary == kStepValues);

// Copies a warp's slice of each tile into shared memory.
class TileCopier {
 public:
  OCTAVO_DEVICE TileCopier(const AttendParams& p, const Unit& unit, int warp, int lane) : p_(p), unit_(unit) {
    // Eight lanes copy 128 bytes of one key, or the rotary values of four keys whose banks differ.
    const int first_key = lane / 8 % 2 + lane / 16 * 8;
    own_key_ = first_key + lane % 8 / 2 * 2;
    latent_from_ = 2 * warp * kWarpLatent + lane % 8 * 16;
    rotary_from_ = 2 * (kLatent + warp * kWarpRotary) + lane % 2 * 16;
    latent_to_ = first_key * kKeyStride + latent_from_;
    rotary_to_ = own_key_ * kKeyStride + rotary_from_;
  }

  // The slot of this lane's key in the tile that starts at `first`, or -1 past the end.
  OCTAVO_DEVICE int look_up(int first) const {
    const int key = first + own_key_;
    if (key >= unit_.end_key) return -1;
    return unit_.slots ? unit_.slots[key] : p_.table.slot(unit_.sequence, key);
  }

  // Keys past the end become zeros, since the cache may hold NaN there.
  OCTAVO_DEVICE void start(uint32_t stage, int own_slot) const {
#pragma unroll
    for (int key = 0; key < 8; key += 2) {
      const int slot = __shfl_sync(kAllLanes, own_slot, key, 8);
      const uint8_t* from = key_at(slot) + latent_from_;
      copy_async_or_zero(stage + latent_to_ + key * kKeyStride, from, slot >= 0);
      copy_async_or_zero(stage + latent_to_ + key * kKeyStride + 128, from + 128, slot >= 0);
    }
    copy_async_or_zero(stage + rotary_to_, key_at(own_slot) + rotary_from_, own_slot >= 0);
  }

 private:
  OCTAVO_DEVICE const uint8_t* key_at(int slot) const {
    return reinterpret_cast<const uint8_t*>(p_.cache + static_cast<size_t>(max(slot, 0)) * kKeyWidth);
  }

  const AttendParams& p_;
  const Unit& unit_;
  int own_key_, latent_from_, rotary_from_, latent_to_, rotary_to_;
};

// A warp's state for eight columns. Arrays of two are for the two columns of which a lane holds results.
struct Group {
  // Weights are exp2(score - maximum + kLift), where the maximum may lag by kLag: at most 2^14, and clear of float16's
  // subnormals. The lag spares most tiles the search for a maximum and the rescaling.
  static constexpr float kLift = 8, kLag = 6;

  Half2 queries[kSteps][2];
  float score_scale[2];
  float sums[kLatentSteps][4] = {};
  float maximum[2] = {-FLT_MAX, -FLT_MAX}, total[2] = {};

  OCTAVO_DEVICE void load_queries(const AttendParams& p, const Unit& unit, int first_column, int warp, int lane) {
    float2 values[kSteps][2] = {};
    size_t row;
    int head;
    if (unit.locate(p, first_column + lane / 4, row, head)) {
      const size_t column = row * p.heads + head;
#pragma unroll
      for (int half = 0; half < 2; half++) {
        const int offset = 8 * half + lane % 4 * 2;
        const float* latent = p.latent_queries + column * kLatent + warp * kWarpLatent + offset;
#pragma unroll
        for (int step = 0; step < kLatentSteps; step++) values[step][half] = load_pair(latent + step * kStepValues);
        float2& pair = values[kLatentSteps][half];
        pair = load_pair(p.rotary_queries + column * kRotary + warp * kWarpRotary + offset);
        turn(pair.x, pair.y, load_pair(p.rotation + row * kRotary + warp * kWarpRotary + offset));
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

  // From a tile's scores to its weights, as the B operand of the second product.
  OCTAVO_DEVICE void weigh(float (&scores)[4], Half2 (&weights)[2]) {
    const float highest[] = {fmaxf(scores[0], scores[2]), fmaxf(scores[1], scores[3])};
    if (__any_sync(kAllLanes, fmaxf(highest[0] - maximum[0], highest[1] - maximum[1]) > kLag)) {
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
      scores[i] = fast_exp2(scores[i] - maximum[i % 2] + kLift);
      total[i % 2] += scores[i];
    }
    weights[0] = transpose_matrix(pack_halves(scores[0], scores[1]));
    weights[1] = transpose_matrix(pack_halves(scores[2], scores[3]));
  }

  // Lays the weighted means out by column. A column that saw no key gets zeros, and a log-sum of minus infinity.
  OCTAVO_DEVICE void store_means(const UnitOutput& output, uint8_t* means, int first_column, int lane) const {
    float inverse[2];
#pragma unroll
    for (int i = 0; i < 2; i++) {
      const float sum = warp_sum<8, 4>(total[i]);
      inverse[i] = sum > 0 ? __fdividef(UnitOutput::kNarrowing, sum) : 0;
      if (lane < 4) output.store_log_sum(first_column + 2 * lane + i, maximum[i] + __log2f(sum));
    }
    Half2* to = reinterpret_cast<Half2*>(means + (first_column + lane / 4) * kKeyStride) + lane % 4;
#pragma unroll
    for (int i = 0; i < 2 * kLatentSteps; i++) {
      const float* pair = &sums[i / 2][i % 2 * 2];
      to[4 * i] = transpose_matrix(pack_halves(pair[0] * inverse[0], pair[1] * inverse[1]));
    }
  }
};

// Leaves this warp's share of a tile's scores at `exchange[group * kThreads]`.
template <int kGroups>
OCTAVO_DEVICE void score_tile(const Group (&groups)[kGroups], uint32_t stage, int warp, int lane, float4* exchange) {
  // One group alone would wait for each mma before the next.
  constexpr int kChains = kGroups == 1 ? 2 : 1;
  const uint32_t keys = stage + lane % 16 * kKeyStride + lane / 16 * 16;
  float scores[kGroups][kChains][4] = {};
#pragma unroll
  for (int step = 0; step < kSteps; step++) {
    const int value = step < kLatentSteps ? warp * kWarpLatent + step * kStepValues : kLatent + warp * kWarpRotary;
    Half2 fragment[4];
    load_matrices(fragment, keys + 2 * value);
#pragma unroll
    for (int g = 0; g < kGroups; g++) {
      mma(scores[g][step % kChains], fragment, groups[g].queries[step][0], groups[g].queries[step][1]);
    }
  }
#pragma unroll
  for (int g = 0; g < kGroups; g++) {
    const auto scaled = [&](int i) {
      return (kChains == 1 ? scores[g][0][i] : scores[g][0][i] + scores[g][kChains - 1][i]) *
             groups[g].score_scale[i % 2];
    };
    exchange[g * kThreads] = {scaled(0), scaled(1), scaled(2), scaled(3)};
  }
}

// Every warp adds the shares in the same order, so all get the same bits.
OCTAVO_DEVICE void add_shares(const float4* shares, float (&scores)[4]) {
  float4 sum = shares[0];
#pragma unroll
  for (int warp = 1; warp < kWarps; warp++) {
    const float4 share = shares[warp * kWarpSize];
    sum = {sum.x + share.x, sum.y + share.y, sum.z + share.z, sum.w + share.w};
  }
  scores[0] = sum.x, scores[1] = sum.y, scores[2] = sum.z, scores[3] = sum.w;
}

template <int kGroups, int kStages>
OCTAVO_DEVICE void attend(const AttendParams& p) {
  static_assert(kGroups * kGroupColumns <= kStages * kTileKeys, "the stages hold the means at the end");
  extern __shared__ __align__(128) uint8_t stages[];
  Unit unit;
  if (!unit.find(p)) return;
  const UnitOutput output(p, unit);
  if (unit.end_key == 0) return output.store_zeros();

  const int warp = threadIdx.x / kWarpSize, lane = threadIdx.x % kWarpSize;
  const auto stage_of = [](unsigned tile) {
    return shared_address(stages) + tile % kStages * AttendParams::kStageBytes;
  };
  const TileCopier copier(p, unit, warp, lane);
  int slots[kStages + 1];
#pragma unroll
  for (int tile = 0; tile <= kStages; tile++) slots[tile] = copier.look_up(unit.first_key + tile * kTileKeys);
#pragma unroll
  for (int tile = 0; tile < kStages; tile++) {
    if (unit.first_key + tile * kTileKeys < unit.end_key) copier.start(stage_of(tile), slots[tile]);
    commit_copies();
  }
  int next_slot = slots[kStages];

  Group groups[kGroups];
#pragma unroll
  for (int g = 0; g < kGroups; g++) groups[g].load_queries(p, unit, g * kGroupColumns, warp, lane);

  for (int tile = 0, first = unit.first_key; first < unit.end_key; tile++, first += kTileKeys) {
    const uint32_t stage = stage_of(tile);
    // Tiles take turns at two exchanges, so one barrier each is enough.
    float4* exchange =
        reinterpret_cast<float4*>(stages + kStages * AttendParams::kStageBytes) + (tile & 1) * kGroups * kThreads;
    wait_for_copies<kStages - 1>();
    __syncwarp();
    score_tile(groups, stage, warp, lane, exchange + threadIdx.x);
    __syncthreads();

    Half2 weights[kGroups][2];
#pragma unroll
    for (int g = 0; g < kGroups; g++) {
      float scores[4];
      add_shares(exchange + g * kThreads + lane, scores);
      if (first + kTileKeys > unit.first_row_keys) {
#pragma unroll
        for (int i = 0; i < 4; i++) {
          const int key = first + lane / 4 + i / 2 * 8, column = g * kGroupColumns + lane % 4 * 2 + i % 2;
          const int blind_rows = key + 1 - unit.first_row_keys;
          if (column < blind_rows * p.unit_heads) scores[i] = minus_infinity();
        }
      }
      groups[g].weigh(scores, weights[g]);
    }

    const uint32_t values =
        stage + (lane % 8 + lane / 16 * 8) * kKeyStride + lane / 8 % 2 * 16 + 2 * warp * kWarpLatent;
#pragma unroll
    for (int step = 0; step < kLatentSteps; step++) {
      Half2 fragment[4];
      load_matrices_transposed(fragment, values + step * kStepBytes);
#pragma unroll
      for (int g = 0; g < kGroups; g++) mma(groups[g].sums[step], fragment, weights[g][0], weights[g][1]);
    }

    __syncwarp();
    if (first + kStages * kTileKeys < unit.end_key) {
      copier.start(stage, next_slot);
      next_slot = copier.look_up(first + (kStages + 1) * kTileKeys);
    }
    commit_copies();
  }

  uint8_t* means = stages + 2 * warp * kWarpLatent;
#pragma unroll
  for (int g = 0; g < kGroups; g++) groups[g].store_means(output, means, g * kGroupColumns, lane);
  __syncwarp();
  output.finish(means);
}

}  // namespace

// Two blocks of two stages share a multiprocessor. Where a block has one to itself, four stages hide more latency.
#define OCTAVO_ATTEND(groups, stages)                                                                       \
  extern "C" __global__ void __launch_bounds__(kThreads) attend_##groups##_##stages(const AttendParams p) { \
    attend<groups, stages>(p);                                                                              \
  }
OCTAVO_ATTEND(1, 2)
OCTAVO_ATTEND(2, 2)
OCTAVO_ATTEND(3, 2)
OCTAVO_ATTEND(1, 4)

}  // namespace octavo::cuda
