// A weight type on a GPU is its layout (packed.h), and three functions in this namespace:
//
//   scale_of(block)             on the host: how large a block's scales are, so that its row can be fitted to float16.
//                               A type whose scales always fit has none
//   pack_run(block, r, write)   on the host: gives `write` the fields of the block's run `r`
//   decode(run, weights)        in a kernel: from those fields to 32 weights
//
// This file has what several types use on either side.
#pragma once

#ifdef __CUDACC__
#include "kernels/cuda/matmul/run.cuh"
#include "kernels/quant/codebooks.h"
#else
#include "kernels/cuda/matmul/packed.h"
#include "kernels/quant/blocks.h"
#endif

namespace octavo::cuda::formats {

using enum TensorType;

#ifndef __CUDACC__

// Codes move 16 at a time, since a rank has tens of gigabytes of them.
using Words = uint32_t __attribute__((vector_size(16)));

template <typename T>
T load(const void* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

// Block scales are often subnormal, which `half_to_float` would make the processor handle in microcode.
inline float widen(uint16_t half) {
  if (half & 0x7c00) return half_to_float(half);
  return (half & 0x3ff) * (half >> 15 ? -0x1p-24f : 0x1p-24f);
}

// weight = scale * (its sub-block's scale) * (its code) + offset * (its sub-block's minimum)
struct BlockScale {
  float scale;
  float largest_sub_scale = 1;
  float offset = 0;
};

// Swaps each word's middle bytes, so that one mask leaves two consecutive codes in the two halves.
inline Words paired(Words nibbles) {
  return (nibbles & 0xff0000ff) | (nibbles >> 8 & 0xff00) | (nibbles << 8 & 0xff0000);
}

#else

// Codes 4i to 4i + 3, one to a byte, from each kind of plane. A plane of high bits puts them at kShift.
OCTAVO_DEVICE uint32_t four_bits(const Words<4>& plane, int i) { return plane.at[i % 4] >> i / 4 * 4 & 0x0f0f0f0f; }

template <int kShift, int kBits>
OCTAVO_DEVICE uint32_t add_bits(uint32_t low, uint32_t word, int from) {
  const uint32_t moved = from > kShift ? word >> (from - kShift) : word << (kShift - from);
  return and_or(moved, 0x01010101u * ((1 << kBits) - 1) << kShift, low);
}

OCTAVO_DEVICE uint32_t two_bits(const Words<2>& plane, int i) { return plane.at[i / 4] >> i % 4 * 2 & 0x03030303; }

// `first` serves the first 16 weights and `second` the rest.
template <typename Pair, typename Codes>
OCTAVO_DEVICE void put_codes(Affine<Pair> first, Affine<Pair> second, Pair* weights, Codes codes) {
#pragma unroll
  for (int i = 0; i < 8; ++i) (i < 4 ? first : second).put_bytes(codes(i), weights + 2 * i);
}

#endif

}  // namespace octavo::cuda::formats
