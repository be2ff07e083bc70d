// From GGUF's blocks to the layout of packed.h, on the host. Codes move 16 at a time, since a rank has tens of
// gigabytes of them. decode.cuh undoes each type's `write_run`.
#include <algorithm>
#include <cmath>
#include <cstring>

#include "kernels/cuda/matmul/packed.h"
#include "kernels/quant/fields.h"
#include "kernels/quant/half.h"

namespace octavo::cuda {
namespace {

using enum TensorType;
using Words = uint32_t __attribute__((vector_size(16)));
using Floats = float __attribute__((vector_size(16)));

template <typename T>
T load(const void* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

// Block scales are often subnormal, which `half_to_float` would make the processor handle in microcode.
float widen(uint16_t half) {
  if (half & 0x7c00) return half_to_float(half);
  return (half & 0x3ff) * (half >> 15 ? -0x1p-24f : 0x1p-24f);
}

// A run's codes, or some bits of each, one to a byte.
struct Codes {
  Words first, second;

  Codes(const uint8_t* bytes, int shift, int bits) {
    const uint32_t mask = 0x01010101u * ((1 << bits) - 1);
    first = load<Words>(bytes) >> shift & mask;
    second = load<Words>(bytes + 16) >> shift & mask;
  }

  // Byte i holds codes i and i + 16, as in Q4_0.
  Words nibbles() const { return first | second << 4; }

  // Byte b of a word holds codes b, b + 4, b + 8 and so on, so that a shift and a mask give four consecutive codes.
  uint64_t two_bit_plane() const { return fold(first, 2) | uint64_t{fold(second, 2)} << 32; }
  uint32_t one_bit_plane() const { return fold(nibbles(), 1); }

  static uint32_t fold(Words w, int bits) { return w[0] | w[1] << bits | w[2] << 2 * bits | w[3] << 3 * bits; }
};

// Swaps each word's middle bytes, so that one mask leaves two consecutive codes in the two halves.
Words paired(Words nibbles) { return (nibbles & 0xff0000ff) | (nibbles >> 8 & 0xff00) | (nibbles << 8 & 0xff0000); }

// Each nibble as its distance from 7.5, less a half, and a sign that lies 8 bits further round the word.
Words signed_nibbles(Words nibbles) {
  const Words signs = ~nibbles & 0x88888888;
  return ((nibbles & 0x77777777) ^ (signs - (signs >> 3))) | signs << 8 | signs >> 24;
}

// From Q5_0's high bits, which are in order.
uint32_t one_bit_plane(const uint8_t* in_order) {
  const auto bits = load<uint32_t>(in_order);
  uint32_t plane = 0;
  for (int word = 0; word < 8; ++word) plane |= ((bits >> 4 * word & 15) * 0x00204081u & 0x01010101u) << word;
  return plane;
}

// A weight is scale * (the run's multiplier) * (its level) + offset * (the run's other multiplier).
struct BlockScale {
  float scale;
  float largest_multiplier = 1;
  float offset = 0;
};

template <TensorType kType>
BlockScale scale_of(const Block<kType>& b) {
  if constexpr (kType == Q4_1 || kType == Q5_1)
    return {widen(b.d), 1, widen(b.m)};
  else if constexpr (kType == Q4_K || kType == Q5_K)
    return {widen(b.d), 63, -widen(b.dmin)};
  else if constexpr (kType == Q2_K)
    return {widen(b.d), 15, -widen(b.dmin)};
  else if constexpr (kType == Q3_K || kType == IQ4_XS)
    return {widen(b.d), 32};
  else if constexpr (kType == Q6_K)
    return {widen(b.d), 128};
  else if constexpr (kType == IQ1_S)
    return {widen(b.d) / 8, 15};
  else if constexpr (kType == IQ1_M)
    return {widen(block_scale(b)) / 8, 15};
  else if constexpr (kType == IQ2_XXS || kType == IQ2_XS || kType == IQ2_S)
    return {widen(b.d) / 8, 31};
  else if constexpr (kType == IQ3_XXS)
    return {widen(b.d) / 4, 31};
  else if constexpr (kType == IQ3_S)
    return {widen(b.d), 31};
  else if constexpr (kType == MXFP4)
    return {std::ldexp(1.0f, b.exponent - 128)};
  else if constexpr (kType == F32)
    return {b.value};
  else if constexpr (kType == BF16)
    return {std::bit_cast<float>(uint32_t{b.value} << 16)};
  else
    return {widen(b.d)};
}

// The decoders read levels as subnormal halves, in units of 2^-24, and offsets' multipliers in units of 2^-20.
constexpr int kLevelExponent = 24;
constexpr float kOffsetShare = 1.0f / 16;

// Scale and offset as a pair of halves.
uint32_t narrow(const BlockScale& block, float gain) {
  const uint32_t offset = block.offset == 0 ? 0 : float_to_half(block.offset * gain * kOffsetShare);
  return float_to_half(block.scale * gain) | offset << 16;
}

template <TensorType kType>
struct RunWriter {
  uint8_t* slab;
  RunPlace<kType> place;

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

// Run `r` of a block. `scale` is the block's, from `narrow`.
template <TensorType kType>
void write_run(const Block<kType>& b, unsigned r, uint32_t scale, const RunWriter<kType>& write) {
  if constexpr (kType == Q4_0 || kType == Q4_1) {
    write(paired(load<Words>(b.qs)), scale);
  } else if constexpr (kType == Q5_0 || kType == Q5_1) {
    write(load<Words>(b.qs), one_bit_plane(b.qh), scale);
  } else if constexpr (kType == Q8_0) {
    write(load<Words>(b.qs) ^ 0x80808080, load<Words>(b.qs + 16) ^ 0x80808080, scale);
  } else if constexpr (kType == IQ4_NL) {
    write(load<Words>(b.qs), scale);
  } else if constexpr (kType == MXFP4) {
    write(load<Words>(b.qs), scale >> 8);
  } else if constexpr (kType == Q2_K) {
    write(Codes(b.qs + r / 4 * 32, r % 4 * 2, 2).two_bit_plane(), load<uint16_t>(b.scales + 2 * r));
  } else if constexpr (kType == Q3_K) {
    const unsigned both = (signed_scale(b, 2 * r) + 32) | (signed_scale(b, 2 * r + 1) + 32) << 6;
    write(Codes(b.qs + r / 4 * 32, r % 4 * 2, 2).two_bit_plane(), Codes(b.qh, r, 1).one_bit_plane(), both, both >> 8);
  } else if constexpr (kType == Q4_K || kType == Q5_K) {
    const Words nibbles = Codes(b.qs + r / 2 * 32, r % 2 * 4, 4).nibbles();
    const unsigned both = k_scale(b.scales, r) << 6 | k_minimum(b.scales, r);
    if constexpr (kType == Q4_K)
      write(signed_nibbles(paired(nibbles)), both >> 4, both);
    else
      write(nibbles, Codes(b.qh, r, 1).one_bit_plane(), both >> 4, both);
  } else if constexpr (kType == Q6_K) {
    write(Codes(b.qs + r / 4 * 64 + r % 2 * 32, r / 2 % 2 * 4, 4).nibbles(),
          Codes(b.qh + r / 4 * 32, r % 4 * 2, 2).two_bit_plane(), load<uint16_t>(b.scales + 2 * r) ^ 0x8080);
  } else if constexpr (kType == IQ4_XS) {
    const unsigned multiplier = signed_scale(b, r) + 32;
    write(load<Words>(b.qs + 16 * r), multiplier, multiplier >> 4);
  } else if constexpr (kType == IQ1_S) {
    write(load<uint32_t>(b.qs + 4 * r), b.qh[r]);
  } else if constexpr (kType == IQ1_M) {
    const unsigned both = b.scales[r / 2] >> r % 2 * 6;
    write(load<uint32_t>(b.qs + 4 * r), load<uint16_t>(b.qh + 2 * r), both, both >> 4);
  } else if constexpr (kType == IQ2_XXS) {
    write(load<uint32_t>(b.runs[r].qs), load<uint32_t>(b.runs[r].signs));
  } else if constexpr (kType == IQ2_XS) {
    write(load<uint64_t>(b.qs + 4 * r), b.scales[r]);
  } else if constexpr (kType == IQ2_S) {
    write(load<uint32_t>(b.qs + 4 * r), load<uint32_t>(b.signs + 4 * r), b.qh[r], b.scales[r]);
  } else if constexpr (kType == IQ3_XXS) {
    write(load<uint64_t>(b.qs + 8 * r), load<uint32_t>(b.signs[r]));
  } else {
    static_assert(kType == IQ3_S);
    write(load<uint64_t>(b.qs + 8 * r), load<uint32_t>(b.signs + 4 * r), b.qh[r], field<4, 1>(b.scales, r));
  }
}

template <TensorType kType>
void write_plain_run(const uint8_t* values, float gain, const RunWriter<kType>& write) {
  const auto times_gain = [gain](Words bits) { return std::bit_cast<Words>(std::bit_cast<Floats>(bits) * gain); };
  const auto at = [&](int field) {
    const auto bits = load<Words>(values + 16 * field);
    if constexpr (kType == F32) return times_gain(bits);
    if constexpr (kType == BF16) return times_gain(bits << 16) >> 16 | (times_gain(bits & 0xffff0000) & 0xffff0000);
    return bits;
  };
  if constexpr (kType == F32)
    write(at(0), at(1), at(2), at(3), at(4), at(5), at(6), at(7));
  else
    write(at(0), at(1), at(2), at(3));
}

// The largest power of two, as an exponent, by which a row's scales can grow and stay finite in float16.
template <TensorType kType>
int headroom(const uint8_t* row, int blocks) {
  if constexpr (kType == F16) {
    return 0;
  } else {
    float largest = 0;
    for (int i = 0; i < blocks; ++i) {
      const BlockScale block = scale_of(load<Block<kType>>(row + i * sizeof(Block<kType>)));
      const float size =
          std::max(std::abs(block.scale) * block.largest_multiplier, std::abs(block.offset) * kOffsetShare);
      // What is not finite stays so, and must not flush the rest of its row.
      if (size > largest && size < INFINITY) largest = size;
    }
    constexpr float kLargestHalf = 65504;
    return 127 + 15 - (std::bit_cast<uint32_t>(largest * (65536 / kLargestHalf)) >> 23);
  }
}

template <TensorType kType>
void pack_row(const PackedMatrix& matrix, const uint8_t* blocks, unsigned row, uint8_t* tiles, uint8_t* exponents) {
  constexpr TypeInfo kInfo = type_info(kType);
  constexpr RunLayout kLayout = layout_of(kType);
  constexpr int kSlabBytes = kSlabRuns * kLayout.run_bytes(), kTileBytes = kLayout.tile_bytes();
  static_assert(kTileBytes == kStripRows * kInfo.bytes(kTileRuns * kRunWeights), "a tile keeps its size in the file");
  constexpr int kUnit = kInfo.block_size == 1 ? 0 : kLevelExponent;

  const unsigned runs = matrix.runs;
  const int exponent = std::clamp(headroom<kType>(blocks, runs * kRunWeights / kInfo.block_size), kUnit - 126, 126);
  const float gain = std::bit_cast<float>((127 + exponent) << 23);
  exponents[paired_row(row)] = 127 + kUnit - exponent;

  const auto writer = [&](unsigned run) {
    const unsigned in_slab = kLayout.head_bits ? kSlabRuns : std::min<unsigned>(kSlabRuns, runs - run / 4 * 4);
    uint8_t* slab = tiles + run / kTileRuns * kTileBytes + run / kSlabRuns % 2 * (kSlabBytes + kLayout.head_bytes());
    return RunWriter<kType>{slab, {in_slab, row % 8 * in_slab + run % kSlabRuns, row / 8}};
  };
  if constexpr (kInfo.block_size == 1) {
    for (unsigned run = 0; run < runs; ++run)
      write_plain_run(blocks + run * kInfo.bytes(kRunWeights), gain, writer(run));
  } else {
    constexpr unsigned kBlockRuns = kInfo.block_size / kRunWeights;
    for (unsigned index = 0; index < runs / kBlockRuns; ++index) {
      const auto block = load<Block<kType>>(blocks + index * kInfo.block_bytes);
      const uint32_t scale = narrow(scale_of(block), gain);
      if constexpr (constexpr int kBytes = kLayout.head_bits / 8; kBytes > 0) {
        std::memcpy(tiles + index * kTileBytes + kSlabBytes + paired_row(row) * kBytes, &scale, kBytes);
      }
#pragma GCC unroll 8
      for (unsigned r = 0; r < kBlockRuns; ++r) write_run(block, r, scale, writer(index * kBlockRuns + r));
    }
  }
}

}  // namespace

void pack_strip(const PackedMatrix& matrix, const uint8_t* blocks, int rows, uint8_t* tiles, uint8_t* exponents) {
  std::memset(tiles, 0, matrix.strip_bytes);
  std::memset(exponents, 0, kStripRows);
  for (int row = 0; row < rows; ++row, blocks += matrix.strip_bytes / kStripRows) {
    switch (matrix.type) {
#define OCTAVO_CASE(name, id, size, bytes)                 \
  case name:                                               \
    pack_row<name>(matrix, blocks, row, tiles, exponents); \
    break;
      OCTAVO_TENSOR_TYPES(OCTAVO_CASE)
#undef OCTAVO_CASE
    }
  }
}

}  // namespace octavo::cuda
