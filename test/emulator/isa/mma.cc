// mma.sync m16n8, computed in the fragments' own layout. With g = lane / 4 and t = lane % 4, a lane holds outputs in
// rows g and g + 8 and columns 2t and 2t + 1; four adjacent lanes hold one row of A, or one column of B.
//
// The sum over k goes by slices, each of two values from every lane of a register of A and its partner in B. Which k a
// value stands for does not matter, since A and B agree. Every input type is widened to f32, which is exact for the
// sums of 8-bit integers too.
#include "isa/floats.h"
#include "isa/isa.h"
#include "isa/small_floats.h"
#include "isa/whole_warp.h"

namespace emulator {
namespace {

using Floats = float __attribute__((vector_size(64)));
using Indices = i32 __attribute__((vector_size(64)));

// [lane][2], which is [row or column][8 values of k].
struct Slice {
  Floats quarters[4];
  float* values() { return reinterpret_cast<float*>(quarters); }
};

// [register of the C fragment][half of the warp]
using Sums = Floats[4][2];

[[gnu::always_inline]] inline void accumulate(Sums& sums, const Slice& upper, const Slice& lower, const Slice& b) {
#if defined(__AVX512F__)
  // Each quarter of B holds columns 2t and 2t + 1. As [column parity][k][t], it is read four floats at a time.
  constexpr Indices kFront{0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23};
  constexpr Indices kPairs{0, 1, 16, 17, 2, 3, 18, 19, 4, 5, 20, 21, 6, 7, 22, 23};
  Floats transposed[4];
  for (i32 parity = 0; parity < 2; ++parity) {
    const Floats first = __builtin_shuffle(b.quarters[0], b.quarters[1], kFront + 8 * parity);
    const Floats second = __builtin_shuffle(b.quarters[2], b.quarters[3], kFront + 8 * parity);
    transposed[2 * parity] = __builtin_shuffle(first, second, kPairs);
    transposed[2 * parity + 1] = __builtin_shuffle(first, second, kPairs + 8);
  }
  // Keeps it in memory, whence broadcasts take no shuffle.
  const __m128* columns = reinterpret_cast<const __m128*>(transposed);
  asm("" : "+r"(columns) : "m"(transposed));
  constexpr Indices kRows{0, 0, 0, 0, 8, 8, 8, 8, 16, 16, 16, 16, 24, 24, 24, 24};
#pragma GCC unroll 8
  for (i32 k = 0; k < 8; ++k) {
    const __m512 even = _mm512_maskz_broadcast_f32x4(0xffff, columns[k]);
    const __m512 odd = _mm512_maskz_broadcast_f32x4(0xffff, columns[8 + k]);
#pragma GCC unroll 4
    for (u32 part = 0; part < 4; ++part) {
      const u32 half = part % 2, row = part / 2 * 2;
      const Floats* a = (row ? lower : upper).quarters + 2 * half;
      const Floats rows = __builtin_shuffle(a[0], a[1], kRows + k);
      sums[row][half] = _mm512_fmadd_ps(rows, even, sums[row][half]);
      sums[row + 1][half] = _mm512_fmadd_ps(rows, odd, sums[row + 1][half]);
    }
  }
  asm volatile("" : : "m"(transposed));
#else
  using Row = float __attribute__((vector_size(32)));
  const float* columns = reinterpret_cast<const float*>(b.quarters);
  Row transposed[8];
  for (u32 k = 0; k < 8; ++k)
    for (u32 n = 0; n < 8; ++n) transposed[k][n % 2 * 4 + n / 2] = columns[8 * n + k];
  for (u32 m = 0; m < 16; ++m) {
    const float* a = reinterpret_cast<const float*>((m < 8 ? upper : lower).quarters) + m % 8 * 8;
    Row row{};
    for (u32 k = 0; k < 8; ++k) row += a[k] * transposed[k];
    for (u32 parity = 0; parity < 2; ++parity)
      for (u32 t = 0; t < 4; ++t)
        reinterpret_cast<float*>(sums[m / 8 * 2 + parity])[m % 8 * 4 + t] += row[4 * parity + t];
  }
#endif
}

// How a format's registers become slices. `next` is the register that holds the following values of k.
template <bool kBfloat>
struct Halves {
  static constexpr u32 kSlices = 1, kRegisters = 1;
  static void read(const u32* words, const u32*, u32, Type::Kind, Slice& slice) {
    widen<kBfloat>(words, slice.values(), 2 * kLanes);
  }
};

struct Tf32s {
  static constexpr u32 kSlices = 1, kRegisters = 2;
  static void read(const u32* words, const u32* next, u32, Type::Kind, Slice& slice) {
    EACH_LANE(lane) {
      slice.values()[2 * lane] = bits_as<float>(words[lane] & ~0x1fffu);
      slice.values()[2 * lane + 1] = bits_as<float>(next[lane] & ~0x1fffu);
    }
  }
};

struct Bytes {
  static constexpr u32 kSlices = 2, kRegisters = 1;
  static void read(const u32* words, const u32*, u32 which, Type::Kind kind, Slice& slice) {
    const u16* pairs = reinterpret_cast<const u16*>(words);
    float* values = slice.values();
    const i32 sign = kind == Type::kSigned ? 0x80 : 0;
    for (u32 i = 0; i < 2 * kLanes; ++i) values[i] = float(((pairs[i] >> 8 * which & 0xff) ^ sign) - sign);
    if (kind == Type::kE4m3 || kind == Type::kE5m2)
      for (u32 i = 0; i < 2 * kLanes; ++i) values[i] = decode_eight_bit_float(pairs[i] >> 8 * which, kind);
  }
};

enum class Sum { kFloat, kHalf, kInteger };

// D, C, A, B; then the kinds of A and B and the saturation, where 8-bit inputs need them. `kDepth` counts B's
// registers.
template <class Format, u32 kDepth, Sum kSum>
[[gnu::flatten]] const Op* run_mma(Warp& warp, const Op* op) {
  if (warp.mask != kAllLanes) return await_whole_warp(warp, op);
  constexpr u32 kOutputs = kSum == Sum::kHalf ? 2 : 4, kA = 2 * kOutputs, kB = kA + 2 * kDepth, kEnd = kB + kDepth;
  constexpr bool kHasDetail = std::is_same_v<Format, Bytes>;
  const u32 detail = kHasDetail ? (*op)[kEnd] : 0;
  const auto slot = [&](u32 word) { return warp.slot((*op)[word]); };

  Sums sums = {};
  for (u32 i = 0; i < 4; ++i) {
    if constexpr (kSum == Sum::kFloat) {
      for (u32 half = 0; half < 2; ++half) sums[i][half] = reinterpret_cast<const Floats*>(slot(kOutputs + i))[half];
    } else if constexpr (kSum == Sum::kHalf) {
      EACH_LANE(lane)
      reinterpret_cast<float*>(sums[i])[lane] = half_to_float(slot(kOutputs + i / 2)[lane] >> i % 2 * 16);
    }
  }
#pragma GCC unroll 2
  for (u32 depth = 0; depth < kDepth; depth += Format::kRegisters) {
    const u32 last = depth + Format::kRegisters - 1;
    for (u32 which = 0; which < Format::kSlices; ++which) {
      Slice upper, lower, b;
      Format::read(slot(kA + 2 * depth), slot(kA + 2 * last), which, Type::Kind(detail), upper);
      Format::read(slot(kA + 2 * depth + 1), slot(kA + 2 * last + 1), which, Type::Kind(detail), lower);
      Format::read(slot(kB + depth), slot(kB + last), which, Type::Kind(detail >> 8), b);
      accumulate(sums, upper, lower, b);
    }
  }

  if constexpr (kSum == Sum::kInteger) {
    for (u32 i = 0; i < 4; ++i) {
      const u32* c = slot(kOutputs + i);
      u32* words = reinterpret_cast<u32*>(sums[i]);
      EACH_LANE(lane) {
        const i32 a = c[lane], b = i32(bits_as<float>(words[lane])), sum = a + b;
        words[lane] = detail >> 16 && ((a ^ sum) & (b ^ sum)) < 0 ? (a >> 31) ^ INT32_MAX : sum;
      }
    }
  }
  for (u32 i = 0; i < kOutputs; ++i) {
    u32* d = slot(i);
    if constexpr (kSum == Sum::kHalf) {
      const float* values = reinterpret_cast<const float*>(sums[2 * i]);
      EACH_LANE(lane) d[lane] = float_to_half(values[lane]) | u32(float_to_half(values[kLanes + lane])) << 16;
    } else {
      for (u32 half = 0; half < 2; ++half) reinterpret_cast<Floats*>(d)[half] = sums[i][half];
    }
  }
  return op + op_length(kEnd + kHasDetail);
}

template <class Format, Sum kSum>
Handler by_depth(u32 depth) {
  if constexpr (Format::kRegisters == 1)
    if (depth == 1) return run_mma<Format, 1, kSum>;
  return depth == 2 ? run_mma<Format, 2, kSum> : nullptr;
}

}  // namespace

bool decode_mma(Instruction& in) {
  if (in.name != "mma") return false;
  for (const char* modifier : {"sync", "aligned", "row", "col"}) in.need_one_of(modifier);
  const Type d = in.type, a = in.take_type(), b = in.take_type(), c = in.take_type();
  const u32 depth = (8 << in.need_one_of("m16n8k8 m16n8k16 m16n8k32")) * a.bits / 128, outputs = d.bits / 8;
  if (d.bits != c.bits || a.bits != b.bits || in.length(0) != outputs || in.length(1) != 2 * depth ||
      in.length(2) != depth || in.length(3) != outputs)
    throw Unsupported{};
  Words results, sources, detail;
  for (u32 i = 0; i < outputs; ++i) results.add(in.result(in.item(0, i), d));
  for (const u32 index : {3, 1, 2})
    for (u32 i = 0; i < in.length(index); ++i) sources.add(in.source(in.item(index, i), index == 3 ? c : kU32));
  if (a.bits == 8) detail.add(a.kind | b.kind << 8 | in.take("satfinite") << 16);
  const auto handler = a.is_integer() && a.bits == 8 ? by_depth<Bytes, Sum::kInteger>
                       : d.bits == 16 ? (a.kind == Type::kFloat ? by_depth<Halves<false>, Sum::kHalf> : nullptr)
                       : a.bits == 8  ? by_depth<Bytes, Sum::kFloat>
                       : a.kind == Type::kTf32   ? by_depth<Tf32s, Sum::kFloat>
                       : a.kind == Type::kBfloat ? by_depth<Halves<true>, Sum::kFloat>
                       : a.bits == 16            ? by_depth<Halves<false>, Sum::kFloat>
                                                 : nullptr;
  in.emit(handler ? handler(depth) : nullptr, results, sources, detail);
  return true;
}

}  // namespace emulator
