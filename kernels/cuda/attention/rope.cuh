// RoPE, and the vector loads that the attention kernels share.
#pragma once

#include "kernels/cuda/ptx.cuh"

namespace octavo::cuda {

OCTAVO_DEVICE float2 load_pair(const float* from) { return *in_global(reinterpret_cast<const float2*>(from)); }
OCTAVO_DEVICE float4 load_quad(const float* from) { return *in_global(reinterpret_cast<const float4*>(from)); }

// kCount is a multiple of 4.
template <int kCount>
OCTAVO_DEVICE void load_floats(float (&values)[kCount], const float* from) {
#pragma unroll
  for (int i = 0; i < kCount; i += 4) {
    const float4 quad = load_quad(from + i);
    values[i] = quad.x, values[i + 1] = quad.y, values[i + 2] = quad.z, values[i + 3] = quad.w;
  }
}

// RoPE on one pair. `cos_sin` is its cos and sin.
OCTAVO_DEVICE void apply_rope(float& x, float& y, float2 cos_sin) {
  const float rotated_x = x * cos_sin.x - y * cos_sin.y;
  y = x * cos_sin.y + y * cos_sin.x;
  x = rotated_x;
}

}  // namespace octavo::cuda
