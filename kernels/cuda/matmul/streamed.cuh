// The product for 1 to 8 rows: sums[16 weight rows, 8 tokens] += tile * input, one tile after another.
//
// A block makes one strip's sums, and its warps take the tiles in turn. Each warp keeps the next tile on its way into
// its own shared memory while it decodes the present one in registers, so warps meet only once, to add up in a fixed
// order. Inputs come straight from the cache. Memory bandwidth bounds it: each weight is read once, 16 bytes at a time.
#pragma once

#include "kernels/cuda/matmul/fragments.cuh"

namespace octavo::cuda {

// The lane's token, from some column on.
struct TokenInput {
  const uint8_t* values;
  const float2* scales;

  OCTAVO_DEVICE TokenInput(const Rows& input, int row, int first_run)
      : values(input.row(row) + first_run * kRunWeights * 2),
        scales(reinterpret_cast<const float2*>(input.row(row) + operand_scales_offset(input.width)) + first_run) {}

  // A run past `last` reads as that one with a scale of zero.
  OCTAVO_DEVICE void load(unsigned run, unsigned last, InputRun& to) const {
    const unsigned read = min(run, last);
    const auto* quarters = reinterpret_cast<const uint4*>(values) + 4 * size_t{read};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const uint4 words = __ldg(quarters + i);
      to.set_quarter(i, {words.x, words.y, words.z, words.w});
    }
    to.scales = __ldg(scales + read);
    if (run > last) to.scales = {0, 0};
  }
};

// Which of the input's runs a tile covers.
struct TileSpan {
  TensorType type;
  unsigned first_run, runs;
};

template <TensorType kType>
OCTAVO_DEVICE void multiply_tile(const uint8_t* tile, unsigned runs, const InputRun (&inputs)[2], float (&sums)[4]) {
  constexpr int kSlabBytes = kSlabRuns * layout_of(kType).run_bytes(), kHeadBytes = layout_of(kType).head_bytes();
#pragma unroll
  for (int slab = 0; slab < 2; ++slab) {
    if (!RunPlace<kType>::kHasHead && slab > 0 && runs <= kSlabRuns) break;
    SlabFragments weights;
    weights.read<kType>(tile + slab * (kSlabBytes + kHeadBytes), tile + kSlabBytes,
                        min(runs - slab * kSlabRuns, kSlabRuns), lane_index());
#pragma unroll
    for (int step = 0; step < kSlabSteps; ++step) weights.multiply(step, inputs[slab].pairs, sums);
  }
}

// Adds the source's tiles `first`, `first + stride` and so on, short of `count`. A source has `fetch(tile, stage)`,
// `span(tile)` and `gains(stage)`.
template <typename Source>
OCTAVO_DEVICE void stream_tiles(const Source& source, const TokenInput& input, int first, int stride, int count,
                                int stage_bytes, float (&sums)[4]) {
  if (first >= count) return;
  unsigned present = warp_count() * kWarpSumsBytes + warp_index() * 2 * stage_bytes;
  const unsigned both = 2 * present + stage_bytes;
  source.fetch(first, shared_bytes + present);
  commit_copies();
#pragma unroll 1
  for (int tile = first; tile < count; tile += stride, present = both - present) {
    if (tile + stride < count) source.fetch(tile + stride, shared_bytes + (both - present));
    commit_copies();

    const TileSpan span = source.span(tile);
    const unsigned run = span.first_run + lane_index() % 4, last = span.first_run + span.runs - 1;
    InputRun inputs[2];
    input.load(run, last, inputs[0]);
    input.load(run + kSlabRuns, last, inputs[1]);
    const float2 token_scales = of_summed_tokens(unify_scales(inputs));

    wait_for_copies<1>();
    __syncwarp();
    const uint8_t* stage = shared_bytes + present;
    float part[4] = {};
    with_type(span.type, [&](auto tag) { multiply_tile<decltype(tag)::kValue>(stage, span.runs, inputs, part); });
    add_scaled(sums, part, token_scales, source.gains(stage));
    __syncwarp();
  }
}

// The tiles of one strip, which share their rows' gains.
struct StripSource {
  const PackedMatrix& matrix;
  const uint8_t* tiles;

  OCTAVO_DEVICE TileSpan span(int tile) const {
    return {matrix.type, unsigned(tile * kTileRuns), unsigned(min(matrix.runs - tile * kTileRuns, kTileRuns))};
  }

  OCTAVO_DEVICE void fetch(int tile, uint8_t* stage) const {
    const unsigned offset = tile * matrix.tile_bytes();
    fetch_bytes(stage, tiles + offset, min(matrix.tile_bytes(), int(matrix.strip_bytes - offset)));
  }

  OCTAVO_DEVICE float2 gains(const uint8_t*) const { return {1, 1}; }
};

// Share `share` of `shares` of a strip's sums, before its rows' gains.
OCTAVO_DEVICE void stream_strip(const PackedMatrix& matrix, unsigned strip, const TokenInput& input, int share,
                                int shares, int stage_bytes, float (&sums)[4]) {
  stream_tiles(StripSource{matrix, matrix.strip_tiles(strip)}, input, share, shares, matrix.row_tiles(), stage_bytes,
               sums);
}

// Shows each warp's sums to the others.
OCTAVO_DEVICE void publish_sums(const float (&sums)[4]) {
  reinterpret_cast<float4*>(shared_bytes)[threadIdx.x] = {sums[0], sums[1], sums[2], sums[3]};
  __syncthreads();
}

// The total of `count` warps' published sums, times their rows' gains.
OCTAVO_DEVICE void total_sums(int first_warp, int count, float2 gains, float (&sums)[4]) {
  const float4* published = reinterpret_cast<const float4*>(shared_bytes) + first_warp * kWarpSize + lane_index();
  float4 total = {};
#pragma unroll 1
  for (int warp = 0; warp < count; ++warp) {
    const float4 part = published[warp * kWarpSize];
    total = {total.x + part.x, total.y + part.y, total.z + part.z, total.w + part.w};
  }
  sums[0] = total.x * gains.x, sums[1] = total.y * gains.x, sums[2] = total.z * gains.y, sums[3] = total.w * gains.y;
}

}  // namespace octavo::cuda
