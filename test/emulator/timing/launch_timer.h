// Estimates a launch's time while it runs. It is no cycle simulator.
//
// Each warp has a clock, and each register a time at which it is ready. An instruction waits for its sources. A load
// starts as early in its basic block as its address allows, which is about what ptxas arranges. A barrier takes the
// latest clock, and a block starts when a multiprocessor has room. That gives the longest chain. What the warps share
// (DRAM, the L2 cache, each multiprocessor's schedulers and tensor cores) then bounds the launch from below.
//
// Ranks are taken to run in step: what a warp polls for arrives one link's latency after it has sent its own data.
#pragma once

#include <deque>
#include <queue>
#include <unordered_map>
#include <utility>

#include "timing/traffic.h"

namespace emulator {

struct WarpClock {
  Cycles now = 0;
  Cycles load_floor = 0;  // the last branch, store or barrier: no load moves above it
  Cycles sent = 0;        // when its last system-scope store arrives
  Cycles loop_entry = 0;  // of the spin loop that it is in
  Cycles open_copies = 0;
  u32 loop_instructions = 0;
  u32 hops = 0;
  bool slept = false, awaits_peer = false;
  std::deque<Cycles> copy_groups;
  std::vector<Cycles> registers;
};

struct BlockClock {
  Cycles phase_start;
  u32 multiprocessor;
  // For each scheduler, since the last barrier: the instructions that it issued, and when its tensor core is free.
  Cycles issued[kSchedulers], tensor_free[kSchedulers];
  std::vector<WarpClock> warps;
};

class LaunchTimer {
 public:
  LaunchTimer(const Launch& launch, u32 blocks_per_multiprocessor);

  void start_block(Block& block);
  // Runs the warp as far as it goes.
  void run(Warp& warp, const Op* op);
  void end_block(Block& block);
  void report() const;

  // What the instruction that is running does.
  void access_global(const Access& access, const Allocation& allocation, const Span& span);
  void access_shared(const Access& access, const Span& span);
  void prefetch(u64 address) { traffic_.prefetch(clock_->now, address); }
  // An atomic hands the latest clock of its arrivals to the last.
  void arrive_at_counter(const void* counter, bool is_last);
  void commit_copies();
  void await_copies(u32 pending);
  void fence() { clock_->load_floor = clock_->now = std::max(clock_->now, ready_) + fence_cycles_; }
  void release_barrier(Block& block, u32 warps);

 private:
  struct Multiprocessor {
    u64 instructions = 0, mmas = 0;
  };
  using Vacancy = std::pair<Cycles, u32>;

  void issue(Warp& warp, const Op* op, const Site& site);
  void retire(const Op* op, const Site& site, bool guarded);
  Cycles end_phase(BlockClock& block, Cycles latest);

  const Launch& launch_;
  const Kernel& kernel_;
  const Card& card_;
  const double ghz_;
  const Cycles link_latency_, fence_cycles_;
  Traffic traffic_;
  std::vector<Multiprocessor> multiprocessors_;
  // When a block can start, and where: the slot's index, whose remainder is its multiprocessor.
  std::priority_queue<Vacancy, std::vector<Vacancy>, std::greater<>> vacancies_;
  std::unordered_map<const Block*, std::pair<BlockClock, u32>> blocks_;
  std::unordered_map<const void*, Cycles> counters_;
  Cycles end_ = 0;
  u32 hops_ = 0;

  // Of the instruction that is running: when it could start at the earliest, and when its results are ready.
  BlockClock* block_ = nullptr;
  WarpClock* clock_ = nullptr;
  const Site* site_ = nullptr;
  Cycles start_ = 0, ready_ = 0;
};

}  // namespace emulator
