// Writing operand rows from a kernel. operand.h gives the layout. `row` is the row's first byte.
#pragma once

#include "kernels/cuda/operand.h"
#include "kernels/cuda/ptx.cuh"

namespace octavo::cuda {

// For a block that is spread over lanes in any way, as in an mma fragment: make this from the block's largest
// magnitude, store each value through it, and store the scale from one lane.
struct OperandScale {
  float scale, inverse;
  bool zeros;

  OCTAVO_DEVICE explicit OperandScale(float largest) : zeros(largest == 0) {
    const uint32_t bits = operand_scale_bits(__float_as_uint(largest));
    scale = __uint_as_float(bits);
    inverse = __uint_as_float(inverse_power_bits(bits));
  }

  OCTAVO_DEVICE Half2 narrow(float low, float high) const { return pack_halves(low * inverse, high * inverse); }

  OCTAVO_DEVICE void store_value(void* row, int column, float value) const {
    static_cast<uint16_t*>(row)[operand_value_index(column)] = narrow_half(value * inverse);
  }

  OCTAVO_DEVICE void store_scale(void* row, int width, int column) const {
    reinterpret_cast<float*>(static_cast<uint8_t*>(row) + operand_scales_offset(width))[column / kOperandBlock] =
        zeros ? 0 : scale;
  }
};

// Stores columns [column, column + kCount), with kCount one of 1, 2, 4, 8 and 16 and `column` a multiple of it.
// The 16 / kCount adjacent lanes that hold a block, starting at a lane that is a multiple of that, must call together;
// the warp's other lanes need not. Give zeros for the columns of the last block that lie past `width`.
template <int kCount>
OCTAVO_DEVICE void store_operand(void* row, int width, int column, const float (&values)[kCount]) {
  constexpr int kLanes = kOperandBlock / kCount;
  const unsigned group = ((1u << kLanes) - 1) << (threadIdx.x % kWarpSize / kLanes * kLanes);
  float largest = 0;
#pragma unroll
  for (int i = 0; i < kCount; ++i) largest = fmaxf(largest, fabsf(values[i]));
  const OperandScale block(warp_max<kLanes>(largest, group));

  if constexpr (kCount == 1) {
    block.store_value(row, column, values[0]);
  } else {
    constexpr int kInterleaved = kCount < 8 ? kCount : 8;
#pragma unroll
    for (int first = 0; first < kCount; first += kInterleaved) {
      struct alignas(2 * kInterleaved) Pairs {
        Half2 at[kInterleaved / 2];
      } pairs;
#pragma unroll
      for (int i = 0; i < kInterleaved; i += 2)
        pairs.at[i / 2] = block.narrow(values[first + i], values[first + i + 1]);
      *reinterpret_cast<Pairs*>(static_cast<uint16_t*>(row) + operand_value_index(column + first)) = pairs;
    }
  }
  if (column % kOperandBlock == 0) block.store_scale(row, width, column);
}

}  // namespace octavo::cuda
