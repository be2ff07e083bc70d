// What the machine tells the checks, the counters and the timer. None of it is called unless one of them is on.
#pragma once

#include "machine/access.h"
#include "machine/memory.h"

namespace emulator {

void watch_global(Warp& warp, const Access& access, const Allocation& allocation, const Span& span);
void watch_shared(Warp& warp, const Access& access, const Span& span);
void watch_arrival(Warp& warp, const Op* op, u32 barrier, u32 threads);
void watch_release(Block& block, u32 barrier);
void watch_exit(Warp& warp, const Op* op);

}  // namespace emulator
