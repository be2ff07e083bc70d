// The FP8 cache in registers. kernels/fp8.h gives the format.
#pragma once

#include "kernels/cuda/ptx.cuh"
#include "kernels/fp8.h"

namespace octavo::cuda {

// Bytes kLow and kHigh of `codes` as float16, too small by kFp8Gain. Each is extended by its sign, which the shift then
// leaves in the top bit.
template <int kLow, int kHigh>
OCTAVO_DEVICE Half2 widen_codes(uint32_t codes) {
  // Two nibbles for each byte b: b selects the byte, and b + 8 its sign. 0x10001 repeats the mask in both halves.
  constexpr uint32_t kSelector = (kLow * 0x11 + 0x80) | (kHigh * 0x11 + 0x80) << 8;
  return (permute_bytes(codes, 0, kSelector) << kFp8Shift) & (kFp8HalfMask * 0x10001);
}

// A warp stores one block of row `slot`, four adjacent values from each lane.
OCTAVO_DEVICE void store_fp8_block(uint8_t* cache, Fp8Layout layout, size_t slot, int block, int lane,
                                   const float (&values)[kFp8Block / kWarpSize]) {
  uint32_t largest = 0, codes = 0;
#pragma unroll
  for (float value : values) largest = max(largest, __float_as_uint(value) & kMagnitudeBits);
  const uint32_t scale = fp8_scale_bits(__reduce_max_sync(kAllLanes, largest));
#pragma unroll
  for (int i = 0; i < 4; i++) codes |= fp8_code(__float_as_uint(values[i]), scale) << 8 * i;
  reinterpret_cast<uint32_t*>(cache + layout.codes_at(slot) + block * kFp8Block)[lane] = codes;
  if (lane == 0) reinterpret_cast<uint32_t*>(cache + layout.scales_at(slot))[block] = scale;
}

}  // namespace octavo::cuda
