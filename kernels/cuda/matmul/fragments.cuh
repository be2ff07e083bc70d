// What the GEMV and the GEMM both do around their mma: fetching weights, scaling inputs and storing sums.
//
// Weights are A and tokens are B, so lane 4g + t gives run t of token g, and ends with the sums of weight rows g and
// g + 8 for tokens 2t and 2t + 1.
#pragma once

#include "kernels/cuda/matmul/decode.cuh"
#include "kernels/cuda/matmul/params.h"
#include "kernels/cuda/operand.cuh"

namespace octavo::cuda {

extern __shared__ __align__(128) uint8_t shared_bytes[];

OCTAVO_DEVICE unsigned lane_index() { return threadIdx.x % kWarpSize; }
OCTAVO_DEVICE unsigned warp_index() { return threadIdx.x / kWarpSize; }
OCTAVO_DEVICE unsigned warp_count() { return blockDim.x / kWarpSize; }

constexpr int kWarpCopyBytes = 16 * kWarpSize;

// A warp starts copying a multiple of 16 bytes, at most kMost. Each lane gives its first piece, and the bytes from
// there on.
template <int kMost, int kDone = 0>
OCTAVO_DEVICE void fetch_up_to(uint32_t lane_to, const uint8_t* lane_from, int lane_bytes) {
  copy_async_within<kDone>(lane_to, lane_from, lane_bytes);
  if constexpr (kDone + kWarpCopyBytes < kMost)
    fetch_up_to<kMost, kDone + kWarpCopyBytes>(lane_to, lane_from, lane_bytes);
}

// The same for a multiple of kWarpCopyBytes.
template <int kBytes>
OCTAVO_DEVICE void fetch_exactly(uint32_t lane_to, const uint8_t* lane_from) {
  if constexpr (kBytes > 0) {
    fetch_exactly<kBytes - kWarpCopyBytes>(lane_to, lane_from);
    copy_async_at<kBytes - kWarpCopyBytes>(lane_to, lane_from);
  }
}

// Of the lane's two weight rows.
OCTAVO_DEVICE float2 row_scales(const uint8_t* exponents, unsigned lane = lane_index()) {
  const unsigned first = lane / 4 * 2;
  return {row_scale(exponents, first), row_scale(exponents, first + 1)};
}

// The same with the whole of a tensor scale, in two steps, so that nothing between them waits for the loads.
struct RowScaleBytes {
  uint32_t exponents;
  float mantissa;

  OCTAVO_DEVICE RowScaleBytes(const PackedMatrix& matrix, unsigned strip)
      : exponents(__ldg(reinterpret_cast<const uint16_t*>(matrix.strip_exponents(strip)) + lane_index() / 4)),
        mantissa(matrix.strip_mantissa(strip)) {}

  OCTAVO_DEVICE float2 scales(float factor = 1) const {
    uint32_t both = exponents;
    pin_in_register(both);
    factor *= mantissa;
    return {__uint_as_float((both & 0xff) << 23) * factor, __uint_as_float(both >> 8 << 23) * factor};
  }
};

// 32 columns of one token: two of an operand's blocks.
struct InputRun {
  Half2 pairs[kRunPairs];
  float2 scales;

  OCTAVO_DEVICE void set_quarter(int quarter, Words<4> words) {
#pragma unroll
    for (int i = 0; i < 4; ++i) pairs[4 * quarter + i] = words.at[i];
  }

  OCTAVO_DEVICE Words<4> quarter(int quarter) const {
    return {pairs[4 * quarter], pairs[4 * quarter + 1], pairs[4 * quarter + 2], pairs[4 * quarter + 3]};
  }
};

// Whether any of the blocks neither has the usual scale nor is zeros. The first lop3 is a | b | c, and the second
// (a | b) & c.
OCTAVO_DEVICE bool needs_rescale(float2 first, float2 second = {}) {
  const uint32_t three = lop3<0xfe>(__float_as_uint(first.x), __float_as_uint(first.y), __float_as_uint(second.x));
  return lop3<(0xf0 | 0xcc) & 0xaa>(three, __float_as_uint(second.y), ~kUsualScaleBits) != 0;
}

// One mma adds up several blocks of a token, so they need the same scale. Gives them the largest's, and returns it.
// The whole warp calls.
template <int kRuns>
OCTAVO_DEVICE float rescale_runs(InputRun (&runs)[kRuns]) {
  float largest = kMinScale;
#pragma unroll
  for (const InputRun& run : runs) largest = fmaxf(largest, fmaxf(run.scales.x, run.scales.y));
  const uint32_t common = __float_as_uint(warp_max<4>(largest));
  const float inverse = __uint_as_float(inverse_power_bits(common));
#pragma unroll
  for (InputRun& run : runs) {
    const float first = run.scales.x * inverse, second = run.scales.y * inverse;
    const Half2 factors[] = {pack_halves(first, first), pack_halves(second, second)};
#pragma unroll
    for (int i = 0; i < kRunPairs; ++i) run.pairs[i] = multiply_halves(run.pairs[i], factors[i / 8]);
  }
  return __uint_as_float(common);
}

// From a value that each token's four lanes hold to those of the two tokens whose sums a lane holds.
OCTAVO_DEVICE float2 of_summed_tokens(float value) {
  const unsigned first = lane_index() % 4 * 8;
  return {__shfl_sync(kAllLanes, value, first), __shfl_sync(kAllLanes, value, first + 4)};
}

OCTAVO_DEVICE void add_scaled(float (&sums)[4], const float (&part)[4], float2 tokens, float2 weight_scales) {
#pragma unroll
  for (int i = 0; i < 4; ++i)
    sums[i] = fmaf(part[i] * (i % 2 ? tokens.y : tokens.x), i / 2 ? weight_scales.y : weight_scales.x, sums[i]);
}

// `up` comes multiplied by `up_factor`, so its limit is too.
OCTAVO_DEVICE float swiglu(float gate, float up, float limit, float up_factor) {
  const float up_limit = fmaxf(limit * fabsf(up_factor), 0);
  gate = min_or_nan(gate, limit);
  return __fdividef(gate, 1 + __expf(-gate)) * -min_or_nan(-min_or_nan(up, up_limit), up_limit);
}

// Stores a strip's sums for 8 tokens, of which `tokens` exist, to the rows from `first_row` on. The strip starts at
// `column` and has `columns` real rows; for an operand it is one whole block. The whole warp calls.
OCTAVO_DEVICE void store_sums(const Rows& output, int first_row, int tokens, int column, int columns,
                              const float (&sums)[4]) {
  static_assert(kStripRows == kOperandBlock);
  const int g = lane_index() / 4;
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    const int token = lane_index() % 4 * 2 + i;
    uint8_t* row = output.row(first_row + token);
    if (output.operand) {
      const OperandScale block(warp_max<8, 4>(fmaxf(fabsf(sums[i]), fabsf(sums[i + 2]))));
      if (token >= tokens) continue;
      block.store_value(row, column + g, sums[i]);
      block.store_value(row, column + g + 8, sums[i + 2]);
      if (g == 0) block.store_scale(row, output.width, column);
    } else if (token < tokens) {
      if (g < columns) reinterpret_cast<float*>(row)[column + g] = sums[i];
      if (g + 8 < columns) reinterpret_cast<float*>(row)[column + g + 8] = sums[i + 2];
    }
  }
}

OCTAVO_DEVICE int part_of(const MatmulParams& params, int work) {
  int part = 0;
#pragma unroll
  for (int i = 1; i < kMaxMatmulParts; ++i) part += work >= params.first_work[i];
  return part;
}

}  // namespace octavo::cuda
