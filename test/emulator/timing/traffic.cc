#include "timing/traffic.h"

#include <algorithm>

namespace emulator {
namespace {

// Each stream has caches of its own, so that no result depends on how the host interleaves two.
struct StreamCaches {
  L1Caches l1;
  L2Cache l2;
  u16 launches = 0;
};

StreamCaches& caches_for(const Card& card) {
  thread_local StreamCaches caches{{}, L2Cache(card.l2_bytes)};
  return caches;
}

u32 bytes_in(u32 sectors) { return __builtin_popcount(sectors) * kSectorBytes; }

struct LineAccess {
  u64 number;
  u32 sectors;
};

u32 coalesce(u64 base, const Span& span, LineAccess* lines) {
  u32 count = 0;
  for_each_lane(span.lanes, [&](u32 lane) {
    const u64 address = base + span.offsets.lane[lane], number = address / kLineBytes;
    u32 at = count;
    while (at > 0 && lines[at - 1].number != number) --at;
    if (at == 0) lines[count] = {number, 0}, at = ++count;
    lines[at - 1].sectors |= 1u << address % kLineBytes / kSectorBytes;
  });
  return count;
}

}  // namespace

void Requests::add(Cycles when, u32 bytes) {
  if (when / kInterval >= by_interval_.size()) by_interval_.resize(when / kInterval + 1);
  by_interval_[when / kInterval] += bytes;
  total_ += bytes;
}

std::pair<double, double> Requests::serve(double bytes_per_cycle) const {
  double wait = 0, done = 0;
  for (size_t interval = 0; interval < by_interval_.size(); ++interval) {
    const double start = double(interval) * kInterval;
    done = std::max(done, start) + by_interval_[interval] / bytes_per_cycle;
    wait = std::max(wait, done - start - kInterval);
  }
  return {wait, done};
}

Traffic::Traffic(const Card& card, int device, Cycles link_latency)
    : l2_bytes_by_multiprocessor(card.multiprocessors),
      speeds_(*card.speeds),
      device_(device),
      link_latency_(link_latency),
      l1_cache_(caches_for(card).l1),
      l2_cache_(caches_for(card).l2),
      launch_(++caches_for(card).launches) {}

Cycles Traffic::read_line(Cycles now, u64 number, u32 sectors, bool awaited) {
  CacheLine& line = l2_cache_.touch(number);
  const Cycles from_dram = now + speeds_.dram_latency;
  if (const u32 missing = sectors & ~line.sectors) {
    dram.add(now, bytes_in(missing));
    if (awaited) dram_reads.add(now, bytes_in(missing));
    if (!awaited) prefetched_bytes += bytes_in(missing);
    line.sectors |= missing, line.launch = launch_;
    return line.arrival = from_dram;
  }
  // On a card this warp may have been the first to ask.
  return std::clamp(line.launch == launch_ ? line.arrival : 0, now + speeds_.l2_latency, from_dram);
}

// A sector is written back once, however often it is written while it stays.
void Traffic::write_line(Cycles now, u64 number, u32 sectors) {
  CacheLine& line = l2_cache_.touch(number);
  if (sectors & ~line.dirty) dram.add(now, bytes_in(sectors & ~line.dirty));
  line.sectors |= sectors, line.dirty |= sectors;
}

void Traffic::prefetch(Cycles now, u64 address) {
  const Allocation* near = allocation_near(address);
  if (near && near->device == device_) read_line(now, address / kLineBytes, kAllSectors, false);
}

Cycles Traffic::access(u32 multiprocessor, Cycles now, const Access& access, bool cached_in_l1,
                       const Allocation& allocation, const Span& span) {
  LineAccess lines[kLanes];
  const u32 count = coalesce(allocation.address + (span.base - allocation.data), span, lines);
  Cycles done = now;
  for (u32 i = 0; i < count; ++i) {
    const auto [number, sectors] = lines[i];
    if (allocation.device != device_) {
      (writes(access.intent) ? stored_to : loaded_from)[allocation.device] += bytes_in(sectors);
      done = now + speeds_.l2_latency + 2 * link_latency_;
      continue;
    }
    CacheLine* near = cached_in_l1 ? &l1_cache_.touch(multiprocessor, number, launch_, now) : nullptr;
    const u32 wanted = near ? sectors & ~near->sectors : sectors;
    if (!wanted) {
      done = std::max(done, std::clamp(near->arrival, now + speeds_.l1_latency, now + speeds_.dram_latency));
      continue;
    }
    l2.add(now, bytes_in(wanted));
    l2_bytes_by_multiprocessor[multiprocessor] += bytes_in(wanted);
    const Cycles arrival = reads(access.intent) ? read_line(now, number, wanted, true) : now;
    if (writes(access.intent)) write_line(now, number, wanted);
    if (near) near->sectors |= wanted, near->arrival = arrival;
    done = std::max(done, arrival);
  }
  return done;
}

}  // namespace emulator
