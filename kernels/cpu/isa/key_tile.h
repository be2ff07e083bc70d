// A tile of keys in float32, and its dot products with every head's query.
#pragma once

#include "kernels/cpu/attention.h"
#include "kernels/cpu/isa/floats.h"
#include "kernels/fp8.h"
#include "kernels/int16_keys.h"

namespace octavo::cpu::OCTAVO_ISA {

inline size_t slot_at(const KeyList& keys, int index) {
  return keys.slots ? keys.slots[index] : keys.table.slot(keys.sequence, index);
}

inline const uint16_t* key_at(const KeyList& keys, int index) {
  return keys.cache + slot_at(keys, index) * keys.stride;
}

// Flattened, so that no instruction set's copy of the layout's functions can serve another.
[[gnu::flatten]] inline void widen_fp8_key(const KeyList& keys, size_t slot, size_t later, float* values) {
  const Fp8Layout layout{keys.width};
  const auto* data = reinterpret_cast<const int8_t*>(keys.cache);
  const int8_t *codes = data + layout.codes_at(slot), *later_codes = data + layout.codes_at(later);
  const auto* scales = reinterpret_cast<const float*>(data + layout.scales_at(slot));
  __builtin_prefetch(data + layout.scales_at(later), 0, 2);
  for (int first = 0; first < layout.coded(); first += kFp8Block) {
    for (int line = 0; line < kFp8Block; line += 64) __builtin_prefetch(later_codes + first + line, 0, 2);
    uint16_t halves[kFp8Block];
    for (int i = 0; i < kFp8Block; i++) halves[i] = (codes[first + i] << kFp8Shift) & kFp8HalfMask;
    const float gain = scales[first / kFp8Block] * kFp8Gain;
    for (int i = 0; i < kFp8Block; i += kLanes) store(values + first + i, load_halves(halves + i) * gain);
  }
  const auto* plain = reinterpret_cast<const uint16_t*>(data + layout.halves_at(slot));
  for (int line = 0; line < 2 * layout.plain(); line += 64)
    __builtin_prefetch(data + layout.halves_at(later) + line, 0, 2);
  for (int i = 0; i < layout.plain(); i += kLanes) store(values + layout.coded() + i, load_halves(plain + i));
}

inline void widen_int16_block(const int16_t* __restrict codes, float* __restrict values) {
  const float scale = int16_key_scale(codes);
  for (int i = 0; i < kInt16KeyBlock; i++) values[i] = codes[i] * scale;
}

// tile[kTileKeys, width] = keys from `first` on, and zeros from `end` on, where the cache may hold anything.
inline void widen_tile(const KeyList& keys, int first, int end, float* tile) {
  const int width = keys.width;
  for (int index = first; index < first + kTileKeys; index++, tile += width) {
    if (index >= end) {
      __builtin_memset(tile, 0, width * sizeof(float));
      continue;
    }
    // The hardware prefetcher cannot predict a jump to another page or to a selected key.
    const int ahead = index + kTileKeys < end ? index + kTileKeys : index;
    if (keys.format == KeyFormat::kFp8) {
      widen_fp8_key(keys, slot_at(keys, index), slot_at(keys, ahead), tile);
      continue;
    }
    const uint16_t *key = key_at(keys, index), *later = key_at(keys, ahead);
    for (int line = 0; line < width; line += 32) {
      __builtin_prefetch(later + line, 0, 2);
      if (keys.format == KeyFormat::kI16) {
        widen_int16_block(reinterpret_cast<const int16_t*>(key + line), tile + line);
        continue;
      }
#pragma GCC unroll 8
      for (int i = line; i < line + 32; i += kLanes) store(tile + i, load_halves(key + i));
    }
  }
}

// The sums of neighbouring lanes: a's, then b's.
inline Floats pair_sums(Floats a, Floats b) {
#if defined(__clang__)
  Floats sums;
  for (int i = 0; i < kLanes / 2; i++) {
    sums[i] = a[2 * i] + a[2 * i + 1];
    sums[kLanes / 2 + i] = b[2 * i] + b[2 * i + 1];
  }
  return sums;
#else
  Ints even;
#pragma GCC unroll 16
  for (int i = 0; i < kLanes; i++) even[i] = 2 * i;
  return __builtin_shuffle(a, b, even) + __builtin_shuffle(a, b, even + 1);
#endif
}

// Lane i of the result is the sum of vectors[i]. Each is added up in the same order, so equal keys tie exactly.
template <int kCount>
[[gnu::always_inline]] inline Floats lane_sums(const Floats* vectors) {
  if constexpr (kCount == 1) {
    return vectors[0];
  } else {
    return pair_sums(lane_sums<kCount / 2>(vectors), lane_sums<kCount / 2>(vectors + kCount / 2));
  }
}

// products[head, key] = queries[head] . tile[key]. A block of heads x keys fills kLanes accumulators.
template <int kHeads = kLanes / 4>
inline void multiply_tile(const float* queries, int heads, const float* tile, int width, float* products) {
  constexpr int kKeys = kLanes / kHeads;
  for (; heads >= kHeads; heads -= kHeads, queries += kHeads * width, products += kHeads * kTileKeys) {
    for (int first = 0; first < kTileKeys; first += kKeys) {
      Floats sums[kLanes] = {};
      for (int i = 0; i < width; i += kLanes) {
#pragma GCC unroll 16
        for (int cell = 0; cell < kLanes; cell++) {
          sums[cell] += load(queries + cell / kKeys * width + i) * load(tile + (first + cell % kKeys) * width + i);
        }
      }
      float block[kLanes];
      store(block, lane_sums<kLanes>(sums));
#pragma GCC unroll 4
      for (int head = 0; head < kHeads; head++) {
        __builtin_memcpy(products + head * kTileKeys + first, block + head * kKeys, kKeys * sizeof(float));
      }
    }
  }
  if constexpr (kHeads > 1) multiply_tile<kHeads / 2>(queries, heads, tile, width, products);
}

}  // namespace octavo::cpu::OCTAVO_ISA
