// From GGUF's blocks to the layout of packed.h, on the host.
#include <algorithm>
#include <cmath>

#include "kernels/cuda/matmul/formats/basic.h"
#include "kernels/cuda/matmul/formats/grids.h"
#include "kernels/cuda/matmul/formats/k_quants.h"
#include "kernels/cuda/matmul/formats/nonlinear.h"

namespace octavo::cuda {
namespace {

using namespace formats;

// Decoders read a sub-block's minimum as 2^-20 of itself, which is 16 times what they make of a code.
constexpr float kOffsetShare = 1.0f / 16;

template <TensorType kType>
constexpr bool kHasScale = requires(Block<kType> block) { scale_of(block); };

// Scale and offset as a pair of halves.
uint32_t narrow(const BlockScale& block, float prescale) {
  const uint32_t offset = block.offset == 0 ? 0 : float_to_half(block.offset * prescale * kOffsetShare);
  return float_to_half(block.scale * prescale) | offset << 16;
}

template <TensorType kType>
struct FieldWriter {
  uint8_t* slab;
  RunPlace<kType> place;
  uint32_t scale;  // the block's, from `narrow`

  template <int kField = 0, typename T, typename... Rest>
  void operator()(T value, Rest... rest) const {
    constexpr int kBits = RunPlace<kType>::template kBits<kField>;
    static_assert(kBits > 0 && kBits <= 8 * sizeof value);
    uint8_t* to = slab + place.template offset<kField>();
    if constexpr (kBits >= 8)
      std::memcpy(to, &value, kBits / 8);
    else
      *to |= (value & ((1 << kBits) - 1)) << place.template shift<kField>();
    if constexpr (sizeof...(rest) > 0) operator()<kField + 1>(rest...);
  }
};

// The largest power of two, as an exponent, by which a row's scales can grow and stay finite in float16.
template <TensorType kType>
int headroom(const uint8_t* row, int blocks) {
  float largest = 0;
  for (int i = 0; i < blocks; ++i) {
    const BlockScale block = scale_of(load<Block<kType>>(row + i * sizeof(Block<kType>)));
    const float size = std::max(std::abs(block.scale) * block.largest_sub_scale, std::abs(block.offset) * kOffsetShare);
    // What is not finite stays so, and must not flush the rest of its row.
    if (size > largest && size < INFINITY) largest = size;
  }
  // 15 is float16's largest exponent, and 127 the bias of float32's.
  constexpr float kLargestHalf = 65504;
  return 127 + 15 - (std::bit_cast<uint32_t>(largest * (65536 / kLargestHalf)) >> 23);
}

template <TensorType kType>
[[gnu::flatten]] void pack_row(const PackedMatrix& matrix, const uint8_t* blocks, unsigned row, int scale_exponent,
                               uint8_t* tiles, uint8_t* exponents) {
  constexpr TypeInfo kInfo = type_info(kType);
  constexpr int kSlabBytes = kSlabRuns * kLayout<kType>.run_bytes(), kTileBytes = kLayout<kType>.tile_bytes();
  constexpr int kHeaderBytes = kLayout<kType>.header_bytes();
  static_assert(kTileBytes == kStripRows * kInfo.bytes(kTileRuns * kRunWeights), "a tile keeps its size in the file");

  const unsigned runs = matrix.runs;
  const int row_exponent = kLayout<kType>.deficit + scale_exponent;
  int exponent = 0;
  if constexpr (kHasScale<kType>) {
    // Both 2^exponent and 2^(row_exponent - exponent) must be normal floats.
    exponent = std::clamp(headroom<kType>(blocks, runs * kRunWeights / kInfo.block_size), row_exponent - 126,
                          126 + std::min(row_exponent, 0));
  }
  const float prescale = std::bit_cast<float>((127 + exponent) << 23);
  exponents[paired_row(row)] = 127 + row_exponent - exponent;

  const auto writer = [&](unsigned run, uint32_t scale) {
    const unsigned in_slab = kHeaderBytes ? kSlabRuns : std::min<unsigned>(kSlabRuns, runs - run / 4 * 4);
    uint8_t* slab = tiles + run / kTileRuns * kTileBytes + run / kSlabRuns % 2 * (kSlabBytes + kHeaderBytes);
    return FieldWriter<kType>{slab, {in_slab, row % 8 * in_slab + run % kSlabRuns, row / 8}, scale};
  };
  if constexpr (kInfo.block_size == 1) {
    for (unsigned run = 0; run < runs; ++run)
      pack_floats<kType>(blocks + run * kInfo.bytes(kRunWeights), prescale, writer(run, 0));
  } else {
    constexpr unsigned kBlockRuns = kInfo.block_size / kRunWeights;
    for (unsigned index = 0; index < runs / kBlockRuns; ++index) {
      const auto block = load<Block<kType>>(blocks + index * kInfo.block_bytes);
      uint32_t scale = 0;
      if constexpr (kHasScale<kType>) scale = narrow(scale_of(block), prescale);
      if constexpr (constexpr int kBytes = kHeaderBytes / kStripRows; kBytes > 0)
        std::memcpy(tiles + index * kTileBytes + kSlabBytes + paired_row(row) * kBytes, &scale, kBytes);
#pragma GCC unroll 8
      for (unsigned r = 0; r < kBlockRuns; ++r) pack_run(block, r, writer(index * kBlockRuns + r, scale));
    }
  }
}

}  // namespace

RunLayout layout_of(TensorType type) {
  return with_type(type, [](auto tag) { return kLayout<tag.value>; });
}

void pack_strip(const PackedMatrix& matrix, const uint8_t* blocks, int rows, int scale_exponent, uint8_t* tiles,
                uint8_t* exponents) {
  std::memset(tiles, 0, matrix.strip_bytes);
  std::memset(exponents, 0, kStripRows);
  for (int row = 0; row < rows; ++row, blocks += matrix.strip_bytes / kStripRows)
    with_type(matrix.type,
              [&](auto tag) { pack_row<tag.value>(matrix, blocks, row, scale_exponent, tiles, exponents); });
}

}  // namespace octavo::cuda
