#pragma once

#include "machine/flow.h"

namespace emulator {

// For a matrix instruction that finds lanes missing: waits for them, unless they are gone.
inline const Op* await_whole_warp(Warp& warp, const Op* op) {
  if (warp.alive != kAllLanes)
    fail(warp, op, first_lane(warp.mask), Status::kIllegalInstruction,
         "only lanes 0x%08x reach a matrix instruction, which needs all 32,", warp.alive);
  return await_lanes(warp, op);
}

}  // namespace emulator
