// A silent link drops every write and reads zeros. A stale one carries the first bytes that cross it for each place
// and keeps them: later writes there are lost, and later reads give the old value. A slow one works, but takes a
// millisecond over each access by a warp. A dying one works for so many bytes, and is then silent.
#include "machine/links.h"

#include <atomic>
#include <map>
#include <mutex>
#include <thread>

namespace emulator {
namespace {

std::mutex lock;

// What the link has carried, by place and direction.
auto& carried = *new std::map<std::pair<const u8*, bool>, u8>;

bool is_repeat_write(const u8* place) { return !carried.try_emplace({place, true}, 0).second; }
u8 stale_read(const u8* place) { return carried.try_emplace({place, false}, *place).first->second; }

std::atomic<u64> bytes_carried[32][32];

// The link as it is for these bytes.
Link link_to(int device, const Allocation* allocation, u64 bytes) {
  if (!allocation || allocation->device < 0) return Link::kWorking;
  const Link link = settings().link(device, allocation->device);
  if (link != Link::kDying) return link;
  return (bytes_carried[device][allocation->device] += bytes) > settings().link_life_bytes ? Link::kSilent
                                                                                           : Link::kWorking;
}

}  // namespace

void cross_link(int device, const Allocation& peer, const Access& access, Span& span) {
  const Link link = link_to(device, &peer, __builtin_popcount(span.lanes) * access.width);
  if (link == Link::kSlow) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  if (link == Link::kWorking || link == Link::kSlow) return;
  constexpr u32 kWidest = 16;
  alignas(64) static thread_local u8 detour[kLanes * kWidest];
  memset(detour, 0, sizeof detour);
  if (link == Link::kStale) {
    const std::lock_guard guard(lock);
    bool repeated = false;
    for_each_lane(span.lanes, [&](u32 lane) {
      const u8* place = span.base + span.offsets.lane[lane];
      if (writes(access.intent)) repeated |= is_repeat_write(place);
      for (u32 i = 0; i < access.width && !writes(access.intent); ++i)
        detour[lane * kWidest + i] = stale_read(place + i);
    });
    if (writes(access.intent) && !repeated) return;
  }
  span.base = detour;
  EACH_LANE(lane) span.offsets.lane[lane] = lane * kWidest;
}

void copy_over_links(int device, const Allocation* to_allocation, u8* to, const Allocation* from_allocation,
                     const u8* from, u64 bytes) {
  const Link outward = link_to(device, to_allocation, bytes), inward = link_to(device, from_allocation, bytes);
  const std::unique_lock guard =
      outward == inward && inward == Link::kWorking ? std::unique_lock<std::mutex>() : std::unique_lock(lock);
  if (outward == Link::kSilent || (outward == Link::kStale && is_repeat_write(to))) return;
  if (inward == Link::kSilent) {
    memset(to, 0, bytes);
  } else if (inward == Link::kStale) {
    for (u64 i = 0; i < bytes; ++i) to[i] = stale_read(from + i);
  } else {
    memmove(to, from, bytes);
  }
}

}  // namespace emulator
