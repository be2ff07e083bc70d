// What the machine tells the checks and the counters. None of it is called unless one of them is on.
#pragma once

#include "machine/access.h"
#include "machine/memory.h"

namespace emulator {

inline void watch_global(Warp&, const Access&, const Allocation&, const Span&) {}
inline void watch_shared(Warp&, const Access&, const Span&) {}
inline void watch_warp_barrier(Warp&, u32) {}
inline void watch_arrival(Warp&, const Op*, const Barrier&, u32) {}
inline void watch_barrier(Block&, const Barrier&) {}
inline void watch_exit(Warp&, const Op*) {}
inline void watch_async_commit(Warp&) {}
inline void watch_async_wait(Warp&, u32) {}

}  // namespace emulator
