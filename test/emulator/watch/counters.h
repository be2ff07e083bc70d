// Counts of the work that each launch does. They go, a line of JSON each, to the file that OCTAVO_EMULATOR_COUNTERS
// names; test/support/emulator/counters.ts reads them and says what each one means.
#pragma once

#include <map>
#include <unordered_map>
#include <unordered_set>

#include "machine/basics.h"

namespace emulator {

struct Access;
struct Allocation;
struct Launch;
struct Op;
struct Span;

// Notes a call by the host. The variable is read afresh, so that a program can count a part of what it does.
void count_call(const char* kind, int device);
bool is_counting();

struct WorkCounters {
  u64 thread_instructions = 0, warp_instructions = 0;

  void count_global(const Access& access, const Allocation& allocation, const Span& span);
  void count_prefetch(u64 address);
  void count_shared(const Access& access, const Span& span);
  void report(const Launch& launch, u32 blocks_per_multiprocessor) const;

 private:
  struct PageBits {
    u64 words[64] = {};
  };
  struct Traffic {
    u64 size = 0;
    const char* place = "";
    u64 read = 0, read_wide = 0, sectors_read = 0, distinct = 0, written = 0;
    std::unordered_map<u64, PageBits> pages;
    std::unordered_set<u64> prefetched_lines;
  };
  struct Passes {
    u64 made = 0, needed = 0;
  };

  Traffic& traffic_to(const Allocation& allocation);

  std::map<u64, Traffic> traffic_;  // by the allocation's address
  std::unordered_map<const Op*, Passes> passes_;
};

}  // namespace emulator
