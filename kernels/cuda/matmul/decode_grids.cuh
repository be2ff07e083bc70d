// The decoders of the codebook types, whose runs name points of a grid. The tables are read through the L1 cache.
#pragma once

#include "kernels/cuda/matmul/run.cuh"
#include "kernels/quant/codebooks.h"

namespace octavo::cuda::decoders {

// A grid with each point's levels spelled out, one to a byte.
template <int kPoints, int kWords>
struct Grid {
  Words<kWords> points[kPoints];
};

template <int kWords, int kPoints, int kLevels>
constexpr Grid<kPoints, kWords> spell_out(const uint16_t (&grid)[kPoints], const int8_t (&levels)[kLevels]) {
  constexpr int kIndexBits = 4 / kWords;
  Grid<kPoints, kWords> table{};
  for (int point = 0; point < kPoints; ++point) {
    for (int i = 0; i < 4 * kWords; ++i) {
      const uint32_t level = levels[grid[point] >> kIndexBits * i & ((1 << kIndexBits) - 1)];
      table.points[point].at[i / 4] |= level << i % 4 * 8;
    }
  }
  return table;
}

// In eighths and from the lowest, so that IQ1's shift of an eighth is a whole number.
inline constexpr int8_t kIq1Eighths[3] = {0, 8, 16};

static __device__ const auto kIq1Points = spell_out<2>(kIq1Grid, kIq1Eighths);
static __device__ const auto kIq2XxsPoints = spell_out<2>(kIq2XxsGrid, kIq2Levels);
static __device__ const auto kIq2XsPoints = spell_out<2>(kIq2XsGrid, kIq2Levels);
static __device__ const auto kIq2SPoints = spell_out<2>(kIq2SGrid, kIq2Levels);
static __device__ const auto kIq3XxsPoints = spell_out<1>(kIq3XxsGrid, kIq3XxsLevels);
static __device__ const auto kIq3SPoints = spell_out<1>(kIq3SGrid, kIq3SLevels);

OCTAVO_DEVICE uint32_t byte_of(uint32_t word, int i) { return word >> 8 * i & 255; }

// The block's scale times 2 * multiplier + 1.
template <typename Pair>
OCTAVO_DEVICE Pair odd_multiple(Half2 head, uint32_t multiplier) {
  return Pair::of(head) * integers<Pair>(twice(2 * multiplier + 1));
}

template <typename Pair>
OCTAVO_DEVICE void put_iq1_point(Pair scale, uint32_t point, uint32_t shift_down, Pair* weights) {
  const Words<2> levels = kIq1Points.points[point];
  const auto line = Line<Pair>::centred(scale, 7 + 2 * shift_down);
  line.put_bytes(levels.at[0], weights);
  line.put_bytes(levels.at[1], weights + 2);
}

// Eight levels, and their signs in the low byte of `signs`.
template <typename Pair>
OCTAVO_DEVICE void put_signed(Pair scale, Words<2> levels, uint32_t signs, Pair* weights) {
  const uint32_t both = signs * 0x8001u;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    weights[i] = Pair::of(and_or(both << (15 - 2 * i), twice(0x8000), byte_pair(levels.at[i / 2], i % 2))) * scale;
  }
}

// Seven stored signs, and an eighth that makes the number of minus signs even.
OCTAVO_DEVICE uint32_t even_signs(uint32_t bits) { return (bits & 127) | (__popc(bits & 127) & 1) << 7; }

template <typename Pair>
OCTAVO_DEVICE void decode(const Run<TensorType::IQ1_S>& run, Pair* weights) {
  const uint32_t low = run.field<0>(), high = run.field<1>();
  const Pair scale = odd_multiple<Pair>(run.head.halves, high >> 12 & 7);
#pragma unroll
  for (int i = 0; i < 4; ++i)
    put_iq1_point(scale, byte_of(low, i) | (high >> 3 * i & 7) << 8, high >> 15, weights + 4 * i);
}

template <typename Pair>
OCTAVO_DEVICE void decode(const Run<TensorType::IQ1_M>& run, Pair* weights) {
  const uint32_t low = run.field<0>(), high = run.field<1>(), both = run.field<2>() | run.field<3>() << 4;
  const Pair scales[] = {odd_multiple<Pair>(run.head.halves, both & 7), odd_multiple<Pair>(run.head.halves, both >> 3)};
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    put_iq1_point(scales[i / 2], byte_of(low, i) | (high >> 4 * i & 7) << 8, high >> (4 * i + 3) & 1, weights + 4 * i);
  }
}

template <typename Pair>
OCTAVO_DEVICE void decode(const Run<TensorType::IQ2_XXS>& run, Pair* weights) {
  const uint32_t points = run.field<0>(), signs = run.field<1>();
  const Pair scale = odd_multiple<Pair>(run.head.halves, signs >> 28);
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    put_signed(scale, kIq2XxsPoints.points[byte_of(points, i)], even_signs(signs >> 7 * i), weights + 4 * i);
  }
}

template <typename Pair>
OCTAVO_DEVICE void decode(const Run<TensorType::IQ2_XS>& run, Pair* weights) {
  const Words<2> points = run.field<0>();
  const uint32_t both = run.field<1>();
  const Pair scales[] = {odd_multiple<Pair>(run.head.halves, both & 15),
                         odd_multiple<Pair>(run.head.halves, both >> 4)};
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const uint32_t point = points.at[i / 2] >> i % 2 * 16;
    put_signed(scales[i / 2], kIq2XsPoints.points[point & 511], even_signs(point >> 9), weights + 4 * i);
  }
}

template <typename Pair>
OCTAVO_DEVICE void decode(const Run<TensorType::IQ2_S>& run, Pair* weights) {
  const uint32_t low = run.field<0>(), signs = run.field<1>(), high = run.field<2>(), both = run.field<3>();
  const Pair scales[] = {odd_multiple<Pair>(run.head.halves, both & 15),
                         odd_multiple<Pair>(run.head.halves, both >> 4)};
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const uint32_t point = byte_of(low, i) | (high >> 2 * i & 3) << 8;
    put_signed(scales[i / 2], kIq2SPoints.points[point], byte_of(signs, i), weights + 4 * i);
  }
}

template <typename Pair>
OCTAVO_DEVICE void decode(const Run<TensorType::IQ3_XXS>& run, Pair* weights) {
  const Words<2> points = run.field<0>();
  const uint32_t signs = run.field<1>();
  const Pair scale = odd_multiple<Pair>(run.head.halves, signs >> 28);
  const auto levels = [&](int i) { return kIq3XxsPoints.points[byte_of(points.at[i / 4], i % 4)].at[0]; };
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    put_signed(scale, {levels(2 * i), levels(2 * i + 1)}, even_signs(signs >> 7 * i), weights + 4 * i);
  }
}

template <typename Pair>
OCTAVO_DEVICE void decode(const Run<TensorType::IQ3_S>& run, Pair* weights) {
  const Words<2> low = run.field<0>();
  const uint32_t signs = run.field<1>(), high = run.field<2>();
  const Pair scale = odd_multiple<Pair>(run.head.halves, run.field<3>());
  const auto levels = [&](int i) {
    return kIq3SPoints.points[byte_of(low.at[i / 4], i % 4) | (high >> i & 1) << 8].at[0];
  };
#pragma unroll
  for (int i = 0; i < 4; ++i) put_signed(scale, {levels(2 * i), levels(2 * i + 1)}, byte_of(signs, i), weights + 4 * i);
}

}  // namespace octavo::cuda::decoders
