// Links between devices that fail on request.
#pragma once

#include "machine/access.h"
#include "machine/memory.h"

namespace emulator {

// Points a span in a peer's memory at whatever the link from `device` really gives or takes.
void cross_link(int device, const Allocation& peer, const Access& access, Span& span);

// The same for a copy, which `device` makes.
void copy_over_links(int device, const Allocation* to_allocation, u8* to, const Allocation* from_allocation,
                     const u8* from, u64 bytes);

}  // namespace emulator
