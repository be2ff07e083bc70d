// The operations that end basic blocks, and the prefixes of others. Targets are distances in Ops.
#pragma once

#include "machine/kernel.h"

namespace emulator {

const Op* run_jump(Warp& warp, const Op* op);     // target
const Op* run_branch(Warp& warp, const Op* op);   // predicate, target where true, target where false
const Op* run_table(Warp& warp, const Op* op);    // index, count, targets...
const Op* run_guarded(Warp& warp, const Op* op);  // predicate, mask to flip it with, length of the guarded operation

}  // namespace emulator
