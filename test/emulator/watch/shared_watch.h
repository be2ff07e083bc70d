// Finds races in a block's shared memory, reads of what nothing wrote, and uses of a cp.async before its wait.
//
// Each cell of memory keeps a stamp of its last write and of a read: when, by which thread, and of what kind. A clock
// ticks at every barrier. Two accesses by different threads race unless a barrier that both took part in lies between
// them. A cell is as wide as the narrowest store that the kernel has made, so the answer is exact to the byte.
#pragma once

#include <deque>

#include "machine/access.h"

namespace emulator {

class SharedWatch {
 public:
  void start_block(const Block& block);
  void access(Warp& warp, const Access& access, const Span& span);

  void order_block();
  void order_lanes(u32 warp, u32 lanes);
  // The two halves of a barrier for part of the block.
  void arrive(u32 warp, u32 barrier);
  void pass(u32 warp, u32 barrier);

  void commit_copies(const Warp& warp);
  void await_copies(const Warp& warp, u32 groups_left);

 private:
  // A stamp's fields, from the low bits: lane, kind, warp, time. Times below are stamps with the other fields zero.
  enum Kind : u32 { kPlain = 0, kSeveral = 1 << 5, kWholeWarp = 2 << 5, kAtomic = 3 << 5 };
  static constexpr u32 kLaneBits = 31, kKindBits = 3 << 5, kWarpShift = 7, kWarpBits = 31 << kWarpShift;
  static constexpr u32 kTick = 1 << 12, kWho = kTick - 1, kPending = ~kWho;

  struct Copy {
    Slot offsets, groups;
    u32 lanes, width;
  };

  // Each time says: what they did before it is ordered before what this warp, or lane, does next.
  struct WarpOrder {
    u32 all_lanes = 0;
    u32 any_lanes = 0, any_warps = 0;  // its last barrier of any extent among lanes, and among warps
    u32 warps[kLanes] = {};
    u32 lanes[kLanes][kLanes] = {};
    Slot commits{};
    std::deque<Copy> copies;
  };

  template <u32 kCells>
  struct Scan;

  u32 tick();
  void restart_clock();
  void narrow_cells(u32 width);
  void stamp_copy(const Copy& copy, u32 lanes, u32 stamp);
  template <u32 kCells>
  void read(Warp& warp, const Access& access, const Span& span, u32 now);
  template <u32 kCells>
  void write(Warp& warp, const Access& access, const Span& span, u32 now);
  bool is_ordered(u32 earlier, u32 stamp) const;
  void examine_read(Warp& warp, const Access& access, u32 lane, u32 offset, u32 stamp);
  void examine_write(Warp& warp, const Access& access, u32 lane, u32 offset, u32 stamp);
  void report(Warp& warp, const Access& access, u32 lane, u32 offset, u32 earlier, const char* their_verb) const;

  std::vector<u32> written_, read_;
  std::vector<WarpOrder> warps_;
  u32 published_[Block::kBarrierCount][kLanes] = {};
  const Block* block_ = nullptr;
  u32 cell_shift_ = 0;
  u32 now_ = kTick, start_ = 0, floor_ = 0;  // the block's start, and its last whole barrier
};

}  // namespace emulator
