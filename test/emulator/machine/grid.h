// Runs a launch on the calling thread.
#pragma once

#include <atomic>

#include "machine/warp.h"

namespace emulator {

u32 blocks_per_multiprocessor(const Launch& launch);

// Throws a Fault if the kernel fails. A kernel that is spinning gives up once `abandoned` is set.
void run_grid(const Launch& launch, const std::atomic<bool>& abandoned);

}  // namespace emulator
