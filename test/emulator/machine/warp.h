// The state of a running launch, its blocks and their warps.
#pragma once

#include "machine/kernel.h"
#include "machine/settings.h"
#include "timing/log.h"

namespace emulator {

struct WorkCounters;
class GlobalOrder;
class LaunchTimer;
class SharedWatch;

struct Launch {
  const Kernel* kernel;
  Dim3 grid, block;
  u32 dynamic_shared_bytes;
  int device;
  std::vector<u8> parameters;
  bool remote_domain = false;
  bool dependent = false;  // it may start before the launch ahead of it has ended
  std::optional<TimedCall> timed = {};
};

// Lanes of a warp that wait while others run.
struct Strand {
  enum State : u8 { kReady, kAwaitingLanes, kNapping };
  const Op* op;
  u32 lanes;
  State state;
};

struct Block;

struct alignas(64) Warp {
  u8* areas[4];  // each less its Area, so that an operand is added as it is
  u32 mask;      // the lanes that are running
  u32 alive;
  const Op* first_ready;  // the earliest ready strand: the running lanes give way on reaching it
  Block* block;
  u8* local;

  enum State : u8 { kReady, kAtBarrier, kNapping, kDone } state;
  const Op* next;
  u32 index;
  u32 polls;
  u32 awaited;  // lanes that a warp operation has lacked
  u32 barrier, barrier_votes, barrier_voters;
  u32 strand_count;
  Strand strands[kLanes];
  alignas(64) u32 thread_values[kThreadValueCount][kLanes];

  u32* slot(Operand operand) const {
    return static_cast<u32*>(__builtin_assume_aligned(areas[operand & 3] + operand, 64));
  }
  u32& predicate(Operand operand) const { return *slot(operand); }
  void set_predicate(Operand operand, u32 value) const {
    u32& bits = predicate(operand);
    bits = (bits & ~mask) | (value & mask);
  }
};

struct Barrier {
  u32 arrived = 0;   // a bit for each warp
  u32 expected = 0;  // warps; 0 is all that are alive
  u32 votes = 0, voters = 0;
  const Op* op = nullptr;
};

struct Block {
  static constexpr u32 kBarrierCount = 16;

  alignas(64) u32 values[kBlockValueCount][kLanes];
  const Launch* launch;
  Dim3 index;
  u8* shared;  // addresses start at kSharedReserved
  u32 shared_end;
  u32 live_warps;
  bool progressed;  // something happened that a spinning thread might be waiting for
  bool watched;     // accesses go to the checks, the counters or the timer
  u32 checks;
  WorkCounters* counters;
  LaunchTimer* timer;
  SharedWatch* watch;
  GlobalOrder* order;
  std::vector<const Op*> exits;  // where threads have left, under the barrier check
  Barrier barriers[kBarrierCount];
  std::vector<Warp> warps;
};

inline u32 first_lane(u32 lanes) { return __builtin_ctz(lanes); }

template <class Visit>
inline void for_each_lane(u32 lanes, Visit visit) {
  for (; lanes; lanes &= lanes - 1) visit(first_lane(lanes));
}

// The same, unrolled for a full warp: for short bodies on hot paths.
template <class Visit>
[[gnu::always_inline]] inline void for_most_lanes(u32 lanes, Visit visit) {
  if (lanes != kAllLanes) return for_each_lane(lanes, visit);
#pragma GCC unroll 8
  for (u32 lane = 0; lane < kLanes; ++lane) visit(lane);
}

[[noreturn]] void fail(const Warp& warp, const Op* op, u32 lane, Status status, const char* pattern, ...)
    __attribute__((format(printf, 5, 6)));

}  // namespace emulator
