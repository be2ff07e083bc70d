// The GEMV, for 1 to 8 rows: sums[16 weight rows, 8 tokens] += tile * input, one tile after another.
//
// A block makes one strip's sums, and its warps alternate over the tiles. Each warp keeps the next tile on its way into
// its own shared memory while it decodes the present one in registers, so warps synchronize only once, to add up in a
// fixed order. Inputs come straight from the cache. Memory bandwidth bounds it: each weight is read once, 16 bytes at a
// time.
#pragma once

#include "kernels/cuda/matmul/fragments.cuh"

namespace octavo::cuda {

// The lane's share of its token, from some column on.
struct TokenInput {
  const uint8_t* values;
  const float2* scales;

  OCTAVO_DEVICE TokenInput(const Rows& input, unsigned row, unsigned first_run) {
    const unsigned run = first_run + lane_index() % 4;
    const uint8_t* start = input.row(row);
    values = start + 2 * operand_value_index(run * kRunWeights);
    scales = reinterpret_cast<const float2*>(start + unsigned(operand_scales_offset(input.width))) + run;
    pin_in_register(values), pin_in_register(scales);
  }

  // The lane's two runs of the tile that starts `first_run` further on, which is a multiple of kSlabRuns.
  OCTAVO_DEVICE void load(unsigned first_run, unsigned runs, InputRun (&to)[2]) const {
    const Words<4>* tile_quarters = reinterpret_cast<const Words<4>*>(values + size_t{first_run} * (2 * kRunWeights));
    const float2* tile_scales = scales + first_run;
#pragma unroll
    for (int slab = 0; slab < 2; ++slab) {
      if (runs < kTileRuns && slab * kSlabRuns + lane_index() % 4 >= runs) {
        to[slab] = {};
        continue;
      }
#pragma unroll
      for (int i = 0; i < 4; ++i) to[slab].set_quarter(i, in_global(tile_quarters)[kSlabRuns * (4 * slab + i)]);
      to[slab].scales = in_global(tile_scales)[kSlabRuns * slab];
    }
  }
};

struct Tile {
  const uint8_t* bytes;
  // Unused where all of a warp's tiles are of one strip, whose row scales then come last.
  const uint8_t* exponents;
  // Of the input.
  unsigned first_run, runs;
};

// A warp's tiles of one type. A source has `tile<kType>(index)`, and says whether its tiles have exponents.
template <TensorType kType, typename Source>
class GemvMainloop {
 public:
  OCTAVO_DEVICE static void run(const Source& source, const TokenInput& input, unsigned first, unsigned stride,
                                unsigned end, uint32_t stages, float (&sums)[4]) {
    unsigned lane = lane_index();
    pin_in_register(lane);
    uint32_t present = stages, other = stages + kStageBytes;
    Tile next = source.template tile<kType>(first);
    fetch(next, present, lane);
    commit_copies();
    // A source with exponents is a list, which the launch before has made, so its kernel has waited already.
    if constexpr (!Source::kHasExponents) await_previous_launch();
#pragma unroll 1
    for (unsigned index = first + stride;; index += stride) {
      const unsigned first_run = next.first_run, runs = runs_of(next);
      const uint8_t *bytes = next.bytes, *exponents = next.exponents;
      if (index < end) fetch(next = source.template tile<kType>(index), other, lane);
      commit_copies();

      InputRun inputs[2];
      input.load(first_run, runs, inputs);
      float2 token_scales = {kUsualScale, kUsualScale};
      if (__any_sync(kAllLanes, needs_rescale(inputs[0].scales, inputs[1].scales))) {
        token_scales = of_summed_tokens(rescale_runs(inputs));
      }

      wait_for_copies<1>();
      __syncwarp();
      const uint8_t* stage = kStaged ? shared_pointer(present) : in_global(bytes);
      float part[4] = {};
      multiply(stage, runs, lane, inputs, part);
      if constexpr (Source::kHasExponents) {
        add_scaled(sums, part, token_scales, row_scales(kStaged ? stage + kTileBytes : exponents, lane));
      } else {
#pragma unroll
        for (int i = 0; i < 4; ++i) sums[i] = fmaf(part[i], i % 2 ? token_scales.y : token_scales.x, sums[i]);
      }
      if (index >= end) return;
      __syncwarp();
      const uint32_t used = present;
      present = other, other = used;
    }
  }

 private:
  static constexpr int kRunBytes = kLayout<kType>.run_bytes(), kHeaderBytes = kLayout<kType>.header_bytes();
  static constexpr int kSlabBytes = kSlabRuns * kRunBytes, kTileBytes = kLayout<kType>.tile_bytes();
  static constexpr int kStageBytes = kTileBytes + kStripRows;
  static constexpr bool kStaged = is_staged(kTileBytes);

  // Rows of 256-weight blocks have only whole tiles.
  OCTAVO_DEVICE static unsigned runs_of(const Tile& tile) { return kHeaderBytes > 0 ? kTileRuns : tile.runs; }

  OCTAVO_DEVICE static void fetch(const Tile& tile, uint32_t stage, unsigned lane) {
    if (!kStaged) return;
    const uint32_t to = stage + 16 * lane;
    const uint8_t* from = tile.bytes + 16 * lane;
    constexpr int kCertain = kHeaderBytes > 0 ? kTileBytes / kWarpCopyBytes * kWarpCopyBytes : 0;
    fetch_exactly<kCertain>(to, from);
    if constexpr (kCertain < kTileBytes)
      fetch_up_to<kTileBytes, kCertain>(to, from, runs_of(tile) * kRunBytes + kHeaderBytes - 16 * lane);
    if (Source::kHasExponents && lane == 0) copy_async(stage + kTileBytes, tile.exponents);
  }

  OCTAVO_DEVICE static void multiply(const uint8_t* tile, unsigned runs, unsigned lane, const InputRun (&inputs)[2],
                                     float (&sums)[4]) {
    const Headers headers = read_headers<kType>(tile + kSlabBytes, lane);
#pragma unroll
    for (int slab = 0; slab < 2; ++slab) {
      if (slab > 0 && runs <= kSlabRuns) break;
      SlabFragments weights;
      weights.read<kType>(tile + slab * (kSlabBytes + kHeaderBytes), headers, min(runs - slab * kSlabRuns, kSlabRuns),
                          lane);
#pragma unroll
      for (int step = 0; step < kSlabSteps; ++step) weights.multiply(step, inputs[slab].pairs, sums);
    }
  }
};

// Adds the source's tiles `first`, `first + stride` and so on, short of `end`.
template <typename Source>
OCTAVO_DEVICE void gemv_tiles(TensorType type, const Source& source, const TokenInput& input, unsigned first,
                              unsigned stride, unsigned end, unsigned stage_bytes, float (&sums)[4]) {
  if (first >= end) return;
  const uint32_t stages = shared_address(shared_bytes) + warp_count() * kWarpSumsBytes + warp_index() * 2 * stage_bytes;
  with_type(type, [&](auto tag) {
    GemvMainloop<decltype(tag)::value, Source>::run(source, input, first, stride, end, stages, sums);
  });
}

struct StripSource {
  static constexpr bool kHasExponents = false;

  const uint8_t* tiles;
  unsigned runs;

  template <TensorType kType>
  OCTAVO_DEVICE Tile tile(unsigned index) const {
    constexpr size_t kTileBytes = kLayout<kType>.tile_bytes();
    return {tiles + index * kTileBytes, nullptr, index * kTileRuns, min(runs - index * kTileRuns, kTileRuns)};
  }
};

// One warp's part, `share` of `shares`, of the block's sums of a strip, before its row scales.
OCTAVO_DEVICE void gemv_strip(const PackedMatrix& matrix, unsigned strip, const TokenInput& input, int share,
                              int shares, int stage_bytes, float (&sums)[4]) {
  StripSource source = {matrix.strip_tiles(strip), unsigned(matrix.runs)};
  pin_in_register(source.tiles);
  gemv_tiles(matrix.type, source, input, share, shares, matrix.row_tiles(), stage_bytes, sums);
}

// Shows each warp's sums to the others.
OCTAVO_DEVICE void store_warp_sums(const float (&sums)[4]) {
  reinterpret_cast<float4*>(shared_bytes)[threadIdx.x] = {sums[0], sums[1], sums[2], sums[3]};
  __syncthreads();
}

// The total of `count` warps' sums, times their row scales.
OCTAVO_DEVICE void reduce_warp_sums(int first_warp, int count, float2 weight_scales, float (&sums)[4]) {
  const float4* stored = reinterpret_cast<const float4*>(shared_bytes) + first_warp * kWarpSize + lane_index();
  float4 total = {};
#pragma unroll 1
  for (int warp = 0; warp < count; ++warp) {
    const float4 part = stored[warp * kWarpSize];
    total = {total.x + part.x, total.y + part.y, total.z + part.z, total.w + part.w};
  }
  sums[0] = total.x * weight_scales.x, sums[1] = total.y * weight_scales.x, sums[2] = total.z * weight_scales.y,
  sums[3] = total.w * weight_scales.y;
}

}  // namespace octavo::cuda
