// Work on all lanes at once. Loops over EACH_LANE are written for the compiler to vectorise.
#pragma once

#if defined(__AVX2__)
#include <immintrin.h>
#endif

#include "machine/warp.h"

#define EACH_LANE(lane) _Pragma("GCC ivdep") for (u32 lane = 0; lane < kLanes; ++lane)

namespace emulator {

struct alignas(64) Slot {
  u32 lane[kLanes];
  operator u32*() { return lane; }
  operator const u32*() const { return lane; }
};

inline constexpr Slot kLaneBit = [] {
  Slot bits{};
  for (u32 lane = 0; lane < kLanes; ++lane) bits.lane[lane] = 1u << lane;
  return bits;
}();

inline bool has_lane(u32 lanes, u32 lane) { return lanes & kLaneBit.lane[lane]; }

// The mask of the lanes for which `test` holds.
template <class Test>
[[gnu::always_inline]] inline u32 lanes_where(Test test) {
  Slot flags;
  EACH_LANE(lane) flags.lane[lane] = test(lane) ? ~0u : 0;
#if defined(__AVX512DQ__)
  return _mm512_movepi32_mask(_mm512_load_si512(flags.lane)) |
         u32(_mm512_movepi32_mask(_mm512_load_si512(flags.lane + 16))) << 16;
#elif defined(__AVX2__)
  u32 lanes = 0;
  for (u32 at = 0; at < kLanes; at += 8)
    lanes |= u32(_mm256_movemask_ps(_mm256_load_ps(reinterpret_cast<const float*>(flags.lane + at)))) << at;
  return lanes;
#else
  u32 lanes = 0;
  EACH_LANE(lane) lanes |= flags.lane[lane] & kLaneBit.lane[lane];
  return lanes;
#endif
}

[[gnu::always_inline]] inline void blend_lanes(u32* to, const u32* from, u32 lanes) {
#if defined(__AVX512F__)
  for (u32 at = 0; at < kLanes; at += 16)
    _mm512_store_si512(
        to + at, _mm512_mask_mov_epi32(_mm512_load_si512(to + at), u16(lanes >> at), _mm512_load_si512(from + at)));
#else
  EACH_LANE(lane) {
    const u32 chosen = has_lane(lanes, lane) ? ~0u : 0;
    to[lane] = (from[lane] & chosen) | (to[lane] & ~chosen);
  }
#endif
}

// The same, for masks that are usually full.
[[gnu::always_inline]] inline void write_lanes(u32* to, const u32* from, u32 lanes) {
  if (lanes != kAllLanes) [[unlikely]]
    return blend_lanes(to, from, lanes);
#if defined(__AVX512F__)
  for (u32 at = 0; at < kLanes; at += 16) _mm512_store_si512(to + at, _mm512_load_si512(from + at));
#else
  EACH_LANE(lane) to[lane] = from[lane];
#endif
}

inline void fill_lanes(u32* to, u32 value) { EACH_LANE(lane) to[lane] = value; }

}  // namespace emulator
