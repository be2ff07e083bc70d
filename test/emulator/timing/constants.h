// What the timing model takes a card to be. Only a measurement on hardware may change one of these: docs/dev/testing.md
// gives their sources, and the GPU kit measures them.
#pragma once

#include "machine/basics.h"

namespace emulator {

using Cycles = u32;

struct Speeds {
  double decode_ghz, prefill_ghz;
  Cycles l1_latency, l2_latency, dram_latency;
  double dram_bytes_per_ns, l2_bytes_per_ns;
};

constexpr Speeds kRtxPro6000Speeds = {2.6, 2.4, 44, 352, 864, 1500, 6000};
constexpr Speeds kH100Speeds = {1.75, 1.75, 40, 281, 690, 3000, 5000};

constexpr Cycles kInstructionCycles = 3, kSharedCycles = 30, kShuffleCycles = 26, kReduxCycles = 35, kMmaCycles = 16;
// What ptxas makes of a division, a remainder or an exact square root.
constexpr u32 kDivisionInstructions = 12;
constexpr u32 kSchedulers = 4, kSmL2BytesPerCycle = 64;
constexpr double kFencedAtomicNs = 900, kLinkLatencyNs = 1000;

}  // namespace emulator
