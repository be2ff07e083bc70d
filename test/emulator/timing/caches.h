// Which sectors the L1 and L2 caches hold, and when those that are on their way arrive.
#pragma once

#include <vector>

#include "timing/constants.h"

namespace emulator {

constexpr u32 kSectorBytes = 32, kLineBytes = 128, kAllSectors = 15;

struct CacheLine {
  u64 number = 0, used = 0;
  // Within `launch`. What an earlier launch asked for has arrived.
  Cycles arrival = 0;
  u16 launch = 0;
  u8 sectors = 0, dirty = 0;  // a bit for each
};

// LRU in sets of 16 lines. It lasts across launches.
class L2Cache {
 public:
  explicit L2Cache(u64 bytes) : lines_(bytes / kLineBytes) {}

  // A line that was absent comes back with no sectors.
  CacheLine& touch(u64 number);

 private:
  std::vector<CacheLine> lines_;
  u64 uses_ = 0;
};

// Warps run one after another here and side by side on a card, so an LRU would forget what they share. Instead a line
// stays for about as long as a multiprocessor takes to stream its L1's size.
class L1Caches {
 public:
  CacheLine& touch(u32 multiprocessor, u64 number, u16 launch, Cycles now);

 private:
  std::vector<CacheLine> lines_ = std::vector<CacheLine>(1 << 17);
};

}  // namespace emulator
