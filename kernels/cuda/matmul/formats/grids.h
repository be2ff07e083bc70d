// The i-quants whose codes are points of a grid. Kernels read the grids through the L1 cache.
#pragma once

#include "kernels/cuda/matmul/formats/format.h"

namespace octavo::cuda {

// clang-format off
template <> inline constexpr RunLayout kLayout<TensorType::IQ1_S> = {16, {32, 16}};
template <> inline constexpr RunLayout kLayout<TensorType::IQ1_M> = {16, {32, 16, 4, 2}};
template <> inline constexpr RunLayout kLayout<TensorType::IQ2_XXS> = {16, {32, 32}};
template <> inline constexpr RunLayout kLayout<TensorType::IQ2_XS> = {16, {64, 8}};
template <> inline constexpr RunLayout kLayout<TensorType::IQ2_S> = {16, {32, 32, 8, 8}};
template <> inline constexpr RunLayout kLayout<TensorType::IQ3_XXS> = {16, {64, 32}};
template <> inline constexpr RunLayout kLayout<TensorType::IQ3_S> = {16, {64, 32, 8, 4}};
// clang-format on

namespace formats {
#ifndef __CUDACC__

inline BlockScale scale_of(const Block<IQ1_S>& b) { return {widen(b.d) / 8, 15}; }
inline BlockScale scale_of(const Block<IQ1_M>& b) { return {widen(quant::block_scale(b)) / 8, 15}; }
inline BlockScale scale_of(const Block<IQ2_XXS>& b) { return {widen(b.d) / 8, 31}; }
inline BlockScale scale_of(const Block<IQ2_XS>& b) { return {widen(b.d) / 8, 31}; }
inline BlockScale scale_of(const Block<IQ2_S>& b) { return {widen(b.d) / 8, 31}; }
inline BlockScale scale_of(const Block<IQ3_XXS>& b) { return {widen(b.d) / 4, 31}; }
inline BlockScale scale_of(const Block<IQ3_S>& b) { return {widen(b.d), 31}; }

void pack_run(const Block<IQ1_S>& b, unsigned r, auto write) { write(load<uint32_t>(b.qs + 4 * r), b.qh[r]); }
void pack_run(const Block<IQ2_XS>& b, unsigned r, auto write) { write(load<uint64_t>(b.qs + 4 * r), b.scales[r]); }

void pack_run(const Block<IQ1_M>& b, unsigned r, auto write) {
  const unsigned both = b.scales[r / 2] >> r % 2 * 6;
  write(load<uint32_t>(b.qs + 4 * r), load<uint16_t>(b.qh + 2 * r), both, both >> 4);
}

void pack_run(const Block<IQ2_XXS>& b, unsigned r, auto write) {
  write(load<uint32_t>(b.groups[r].qs), load<uint32_t>(b.groups[r].signs));
}

void pack_run(const Block<IQ2_S>& b, unsigned r, auto write) {
  write(load<uint32_t>(b.qs + 4 * r), load<uint32_t>(b.signs + 4 * r), b.qh[r], b.scales[r]);
}

void pack_run(const Block<IQ3_XXS>& b, unsigned r, auto write) {
  write(load<uint64_t>(b.qs + 8 * r), load<uint32_t>(b.signs[r]));
}

void pack_run(const Block<IQ3_S>& b, unsigned r, auto write) {
  write(load<uint64_t>(b.qs + 8 * r), load<uint32_t>(b.signs + 4 * r), b.qh[r], quant::field<4, 1>(b.scales, r));
}

#else

// A grid with each point's levels spelled out, one to a byte.
template <int kPoints, int kWords>
struct Grid {
  Words<kWords> points[kPoints];
};

template <int kWords, int kPoints, int kLevels>
constexpr Grid<kPoints, kWords> expand_grid(const uint16_t (&grid)[kPoints], const int8_t (&levels)[kLevels]) {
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

static __device__ const auto kIq1Points = expand_grid<2>(kIq1Grid, kIq1Eighths);
static __device__ const auto kIq2XxsPoints = expand_grid<2>(kIq2XxsGrid, kIq2Levels);
static __device__ const auto kIq2XsPoints = expand_grid<2>(kIq2XsGrid, kIq2Levels);
static __device__ const auto kIq2SPoints = expand_grid<2>(kIq2SGrid, kIq2Levels);
static __device__ const auto kIq3XxsPoints = expand_grid<1>(kIq3XxsGrid, kIq3XxsLevels);
static __device__ const auto kIq3SPoints = expand_grid<1>(kIq3SGrid, kIq3SLevels);

OCTAVO_DEVICE uint32_t byte_of(uint32_t word, int i) { return word >> 8 * i & 255; }

// The block's scale times 2 * sub_scale + 1.
template <typename Pair>
OCTAVO_DEVICE Pair odd_multiple(Half2 header, uint32_t sub_scale) {
  return Pair::of(header) * integers<Pair>(twice(2 * sub_scale + 1));
}

template <typename Pair>
OCTAVO_DEVICE void put_iq1_point(Pair scale, uint32_t point, uint32_t shift_down, Pair* weights) {
  const Words<2> levels = kIq1Points.points[point];
  const auto affine = Affine<Pair>::centred(scale, 7 + 2 * shift_down);
  affine.put_bytes(levels.at[0], weights);
  affine.put_bytes(levels.at[1], weights + 2);
}

// Eight levels, and their signs in the low byte of `signs`.
template <typename Pair>
OCTAVO_DEVICE void put_signed(Pair scale, Words<2> levels, uint32_t signs, Pair* weights) {
  // A second copy 15 bits up, so that one shift brings signs 2i and 2i + 1 to the two halves' sign bits.
  const uint32_t both = signs * 0x8001u;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    weights[i] = Pair::of(and_or(both << (15 - 2 * i), twice(0x8000), byte_pair(levels.at[i / 2], i % 2))) * scale;
  }
}

// Seven stored signs, and an eighth that makes the number of minus signs even.
OCTAVO_DEVICE uint32_t even_signs(uint32_t bits) { return (bits & 127) | (__popc(bits & 127) & 1) << 7; }

template <typename Pair>
OCTAVO_DEVICE void decode(const Run<IQ1_S>& run, Pair* weights) {
  const uint32_t low = run.field<0>(), high = run.field<1>();
  const Pair scale = odd_multiple<Pair>(run.header.halves, high >> 12 & 7);
#pragma unroll
  for (int i = 0; i < 4; ++i)
    put_iq1_point(scale, byte_of(low, i) | (high >> 3 * i & 7) << 8, high >> 15, weights + 4 * i);
}

template <typename Pair>
OCTAVO_DEVICE void decode(const Run<IQ1_M>& run, Pair* weights) {
  const uint32_t low = run.field<0>(), high = run.field<1>(), both = run.field<2>() | run.field<3>() << 4;
  const Pair scales[] = {odd_multiple<Pair>(run.header.halves, both & 7),
                         odd_multiple<Pair>(run.header.halves, both >> 3)};
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    put_iq1_point(scales[i / 2], byte_of(low, i) | (high >> 4 * i & 7) << 8, high >> (4 * i + 3) & 1, weights + 4 * i);
  }
}

template <typename Pair>
OCTAVO_DEVICE void decode(const Run<IQ2_XXS>& run, Pair* weights) {
  const uint32_t points = run.field<0>(), signs = run.field<1>();
  const Pair scale = odd_multiple<Pair>(run.header.halves, signs >> 28);
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    put_signed(scale, kIq2XxsPoints.points[byte_of(points, i)], even_signs(signs >> 7 * i), weights + 4 * i);
  }
}

template <typename Pair>
OCTAVO_DEVICE void decode(const Run<IQ2_XS>& run, Pair* weights) {
  const Words<2> points = run.field<0>();
  const uint32_t both = run.field<1>();
  const Pair scales[] = {odd_multiple<Pair>(run.header.halves, both & 15),
                         odd_multiple<Pair>(run.header.halves, both >> 4)};
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const uint32_t point = points.at[i / 2] >> i % 2 * 16;
    put_signed(scales[i / 2], kIq2XsPoints.points[point & 511], even_signs(point >> 9), weights + 4 * i);
  }
}

template <typename Pair>
OCTAVO_DEVICE void decode(const Run<IQ2_S>& run, Pair* weights) {
  const uint32_t low = run.field<0>(), signs = run.field<1>(), high = run.field<2>(), both = run.field<3>();
  const Pair scales[] = {odd_multiple<Pair>(run.header.halves, both & 15),
                         odd_multiple<Pair>(run.header.halves, both >> 4)};
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const uint32_t point = byte_of(low, i) | (high >> 2 * i & 3) << 8;
    put_signed(scales[i / 2], kIq2SPoints.points[point], byte_of(signs, i), weights + 4 * i);
  }
}

template <typename Pair>
OCTAVO_DEVICE void decode(const Run<IQ3_XXS>& run, Pair* weights) {
  const Words<2> points = run.field<0>();
  const uint32_t signs = run.field<1>();
  const Pair scale = odd_multiple<Pair>(run.header.halves, signs >> 28);
  const auto levels = [&](int i) { return kIq3XxsPoints.points[byte_of(points.at[i / 4], i % 4)].at[0]; };
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    put_signed(scale, {levels(2 * i), levels(2 * i + 1)}, even_signs(signs >> 7 * i), weights + 4 * i);
  }
}

template <typename Pair>
OCTAVO_DEVICE void decode(const Run<IQ3_S>& run, Pair* weights) {
  const Words<2> low = run.field<0>();
  const uint32_t signs = run.field<1>(), high = run.field<2>();
  const Pair scale = odd_multiple<Pair>(run.header.halves, run.field<3>());
  const auto levels = [&](int i) {
    return kIq3SPoints.points[byte_of(low.at[i / 4], i % 4) | (high >> i & 1) << 8].at[0];
  };
#pragma unroll
  for (int i = 0; i < 4; ++i) put_signed(scale, {levels(2 * i), levels(2 * i + 1)}, byte_of(signs, i), weights + 4 * i);
}

#endif
}  // namespace formats
}  // namespace octavo::cuda
