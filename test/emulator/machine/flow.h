// Divergence and barriers. Basic blocks are laid out so that every loop and every arm of a branch comes before what
// follows it; always running the earliest strand then reconverges a warp as soon as it can be.
#pragma once

#include "machine/warp.h"

namespace emulator {

void park(Warp& warp, const Op* op, u32 lanes, Strand::State state);

// Switches to the earliest ready strand, once the running lanes are parked or gone.
const Op* resume(Warp& warp);

inline const Op* jump(Warp& warp, const Op* target) {
  if (target < warp.first_ready) [[likely]]
    return target;
  park(warp, target, warp.mask, Strand::kReady);
  return resume(warp);
}

// Whether a warp-wide operation lacks some of `members`. If so, its handler returns `await_lanes`.
inline bool lacks(Warp& warp, u32 members) {
  const u32 missing = members & warp.alive & ~warp.mask;
  if (missing) warp.awaited |= missing;
  return missing;
}
const Op* await_lanes(Warp& warp, const Op* op);

const Op* nap(Warp& warp, const Op* next);
const Op* exit_lanes(Warp& warp, const Op* op);

// `threads` is 0 for the whole block.
void arrive(Warp& warp, const Op* op, u32 barrier, u32 threads);

// The one operation that lanes may meet at from different places in the code.
const Op* run_warp_barrier(Warp& warp, const Op* op);

// The lanes that the running ones name in a member mask.
u32 members_named(const Warp& warp, const Op* op, Operand member_mask);

}  // namespace emulator
