// A launch's global memory traffic: when each access completes, and what it asks of DRAM, the L2 cache and the links.
#pragma once

#include <map>

#include "machine/access.h"
#include "machine/memory.h"
#include "timing/caches.h"

namespace emulator {

// Bytes that are asked of one resource, by the time of the asking.
class Requests {
 public:
  void add(Cycles when, u32 bytes);
  u64 bytes() const { return total_; }
  // If they are served in order at this rate: the longest that any waits, and when the last is done.
  double longest_wait(double bytes_per_cycle) const { return serve(bytes_per_cycle).first; }
  double end(double bytes_per_cycle) const { return serve(bytes_per_cycle).second; }

 private:
  static constexpr Cycles kInterval = 64;

  std::pair<double, double> serve(double bytes_per_cycle) const;

  std::vector<u64> by_interval_;
  u64 total_ = 0;
};

class Traffic {
 public:
  Traffic(const Card& card, int device, Cycles link_latency);

  // Gives the time at which a load's bytes have arrived.
  Cycles access(u32 multiprocessor, Cycles now, const Access& access, bool cached_in_l1, const Allocation& allocation,
                const Span& span);
  void prefetch(Cycles now, u64 address);

  // `dram_reads` are those that a warp waits for. `dram` has the prefetches and the write-backs too.
  Requests dram_reads, dram, l2;
  u64 prefetched_bytes = 0;
  std::vector<u64> l2_bytes_by_multiprocessor;
  // By device, where -1 is the host.
  std::map<int, u64> stored_to, loaded_from;

 private:
  Cycles read_line(Cycles now, u64 number, u32 sectors, bool awaited);
  void write_line(Cycles now, u64 number, u32 sectors);

  const Speeds& speeds_;
  const int device_;
  const Cycles link_latency_;
  L1Caches& l1_cache_;
  L2Cache& l2_cache_;
  const u16 launch_;
};

}  // namespace emulator
