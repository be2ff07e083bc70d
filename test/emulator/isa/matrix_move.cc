// ldmatrix, stmatrix and movmatrix. A register across the warp is an 8 x 8 matrix of 16-bit values, row after row.
#include "isa/spaces.h"
#include "isa/whole_warp.h"

namespace emulator {
namespace {

constexpr u32 kRowBytes = 16;

[[gnu::always_inline]] inline void transpose(const u32* from, u32* to) {
#if defined(__AVX512BW__)
  using Halves = u16 __attribute__((vector_size(64)));
  constexpr Halves kColumns{0, 8,  16, 24, 32, 40, 48, 56, 1, 9,  17, 25, 33, 41, 49, 57,
                            2, 10, 18, 26, 34, 42, 50, 58, 3, 11, 19, 27, 35, 43, 51, 59};
  const Halves top = reinterpret_cast<const Halves*>(from)[0], bottom = reinterpret_cast<const Halves*>(from)[1];
  reinterpret_cast<Halves*>(to)[0] = __builtin_shuffle(top, bottom, kColumns);
  reinterpret_cast<Halves*>(to)[1] = __builtin_shuffle(top, bottom, kColumns + 4);
#else
  u16 old[8][8];
  memcpy(old, from, sizeof old);
  for (u32 lane = 0; lane < kLanes; ++lane)
    to[lane] = old[lane % 4 * 2][lane / 4] | u32(old[lane % 4 * 2 + 1][lane / 4]) << 16;
#endif
}

[[gnu::always_inline]] inline void read_rows(const u8* base, const u32* offsets, u32* to) {
#if defined(__AVX512F__)
  const auto row = [&](u32 index) { return _mm_load_si128(reinterpret_cast<const __m128i*>(base + offsets[index])); };
  for (u32 at = 0; at < 8; at += 4) {
    __m512i rows = _mm512_maskz_broadcast_i32x4(0x000f, row(at));
    for (u32 i = 1; i < 4; ++i) rows = _mm512_mask_broadcast_i32x4(rows, 0xf << 4 * i, row(at + i));
    _mm512_store_si512(to + 4 * at, rows);
  }
#else
  for (u32 row = 0; row < 8; ++row) memcpy(to + 4 * row, base + offsets[row], kRowBytes);
#endif
}

// registers..., address, displacement. A generic address in shared memory has the same low word.
template <u32 kCount, bool kTransposed, bool kStore>
const Op* run_matrices(Warp& warp, const Op* op) {
  if (warp.mask != kAllLanes) return await_whole_warp(warp, op);
  const Access access{op, op->words[kCount], i32(op->words[kCount + 1]), kRowBytes,
                      kStore ? Intent::kWrite : Intent::kMatrixRead};
  Span span;
  locate<Space::kShared>(warp, access, kAllLanes >> (32 - 8 * kCount), span);
  for (u32 i = 0; i < kCount; ++i) {
    u32* matrix = warp.slot(op->words[i]);
    const u32* offsets = span.offsets.lane + 8 * i;
    Slot rows;
    if constexpr (kStore) {
      if (kTransposed) transpose(matrix, rows);
      for (u32 row = 0; row < 8; ++row)
        memcpy(span.base + offsets[row], (kTransposed ? rows.lane : matrix) + 4 * row, kRowBytes);
    } else {
      read_rows(span.base, offsets, kTransposed ? rows.lane : matrix);
      if (kTransposed) transpose(rows, matrix);
    }
  }
  return op + 1;
}

const Op* run_transpose(Warp& warp, const Op* op) {
  if (warp.mask != kAllLanes) return await_whole_warp(warp, op);
  transpose(warp.slot(op->words[1]), warp.slot(op->words[0]));
  return op + 1;
}

template <bool kStore>
void decode_matrices(Instruction& in, bool transposed) {
  constexpr Handler kHandlers[2][3] = {
      {run_matrices<1, false, kStore>, run_matrices<2, false, kStore>, run_matrices<4, false, kStore>},
      {run_matrices<1, true, kStore>, run_matrices<2, true, kStore>, run_matrices<4, true, kStore>}};
  const u32 size = in.need_one_of("x1 x2 x4");
  const Address address = in.address(!kStore, in.take_space());
  Words results, sources;
  for (u32 i = 0; i < 1u << size; ++i) {
    if (kStore)
      sources.add(in.source(in.item(1, i), kU32));
    else
      results.add(in.result(in.item(0, i), kU32));
  }
  sources.add(address.base);
  in.emit(kHandlers[transposed][size], results, sources, {u32(address.displacement)});
}

}  // namespace

bool decode_matrix_move(Instruction& in) {
  if (!in.name.ends_with("matrix") || in.type.bits != 16) return false;
  for (const char* modifier : {"sync", "aligned", "m8n8"}) in.need_one_of(modifier);
  const bool transposed = in.take("trans");
  if (in.name == "ldmatrix")
    decode_matrices<false>(in, transposed);
  else if (in.name == "stmatrix")
    decode_matrices<true>(in, transposed);
  else if (in.name == "movmatrix" && transposed)
    in.emit(run_transpose, {in.result(0, kU32)}, {in.source(1, kU32)});
  else
    return false;
  return true;
}

}  // namespace emulator
