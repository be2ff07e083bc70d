// Turns the lanes' addresses into checked places in host memory.
#pragma once

#include "machine/lanes.h"

namespace emulator {

enum class Space : u32 { kGlobal, kShared, kLocal, kParameter, kGeneric };

// A generic address in one of the small spaces has this high word.
constexpr u32 window_of(Space space) { return u32(space) << 24; }

enum class Intent : u32 {
  kRead,
  kWrite,
  kAtomic,
  kVolatileRead,
  kVolatileWrite,
  kAsyncWrite,
  kMatrixRead,
};

constexpr bool writes(Intent intent) {
  return intent == Intent::kWrite || intent == Intent::kAtomic || intent == Intent::kVolatileWrite ||
         intent == Intent::kAsyncWrite;
}

constexpr bool reads(Intent intent) { return !writes(intent) || intent == Intent::kAtomic; }

struct Access {
  const Op* op;
  Operand address;
  i32 displacement;
  u32 width;  // and alignment
  Intent intent;
  const u32* const* values = nullptr;  // a store's slots
};

// Lanes whose bytes lie at `base + offset`. Every other lane has an offset that is safe to read.
struct Span {
  Slot offsets;
  u8* base;
  u32 lanes;
};

// Finds the span of the first of `lanes`, with all the others that share its allocation. Fails if that lane is out of
// bounds or misaligned.
template <Space space>
void locate(Warp& warp, const Access& access, u32 lanes, Span& span);

template <Space space, class Visit>
[[gnu::always_inline]] inline void for_each_span(Warp& warp, const Access& access, u32 lanes, Visit visit) {
  Span span;
  do {
    locate<space>(warp, access, lanes, span);
    visit(span);
  } while (lanes &= ~span.lanes);
}

}  // namespace emulator
