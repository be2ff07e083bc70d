#include "machine/access.h"

#include <algorithm>

#include "machine/links.h"
#include "machine/memory.h"
#include "watch/watch.h"

namespace emulator {
namespace {

const char* verb(const Access& access) { return writes(access.intent) ? "write" : "read"; }

// The lanes whose offset from `low` is aligned and at most `last`.
[[gnu::always_inline]] inline u32 measure(const u32* addresses, u32 low, u32 last, u32 width, Span& span) {
  EACH_LANE(lane) span.offsets.lane[lane] = addresses[lane] - low;
  return lanes_where([&](u32 lane) {
    const u32 offset = span.offsets.lane[lane];
    return (offset <= last) & ((offset & (width - 1)) == 0);
  });
}

[[gnu::always_inline]] inline void keep(Span& span, u32 lanes) {
  span.lanes = lanes;
  if (lanes == kAllLanes) return;
  Slot safe;
  fill_lanes(safe, span.offsets.lane[first_lane(lanes)]);
  write_lanes(span.offsets, safe, ~lanes);
}

// A space of 32-bit addresses from `first` up to `end`.
[[gnu::always_inline]] inline void locate_small(Warp& warp, const Access& access, u32 lanes, Span& span,
                                                const char* name, u32 first, u32 end) {
  const u32 size = end - first;
  u32 valid = measure(warp.slot(access.address), first - access.displacement, size - access.width, access.width, span);
  if (size < access.width) valid = 0;
  if (lanes & ~valid) [[unlikely]] {
    const u32 lane = first_lane(lanes & ~valid), offset = span.offsets.lane[lane];
    const bool misaligned = offset % access.width;
    fail(warp, access.op, lane, misaligned ? Status::kMisaligned : Status::kIllegalAddress,
         "%s %s of %u bytes at offset %d of %u bytes of %s memory", misaligned ? "misaligned" : "out-of-bounds",
         verb(access), access.width, i32(offset), size, name);
  }
  keep(span, lanes);
}

[[noreturn]] void reject_global(Warp& warp, const Access& access, u32 lane, u64 address, const Allocation* near) {
  if (!near)
    fail(warp, access.op, lane, Status::kIllegalAddress, "out-of-bounds %s of %u bytes at 0x%lx, in no allocation,",
         verb(access), access.width, address);
  if (!(near->readers >> warp.block->launch->device & 1))
    fail(warp, access.op, lane, Status::kIllegalAddress, "%s of device %d's memory without peer access", verb(access),
         near->device);
  const bool misaligned = address % access.width;
  fail(warp, access.op, lane, misaligned ? Status::kMisaligned : Status::kIllegalAddress,
       "%s %s of %u bytes at offset %lu of an allocation of %lu bytes", misaligned ? "misaligned" : "out-of-bounds",
       verb(access), access.width, address - near->address, near->bytes);
}

}  // namespace

template <>
void locate<Space::kGlobal>(Warp& warp, const Access& access, u32 lanes, Span& span) {
  const u32 *low = warp.slot(access.address), *high = low + kLanes;
  const u32 leader = first_lane(lanes), leader_low = low[leader], leader_high = high[leader], width = access.width;
  const u64 address = (u64(leader_high) << 32 | leader_low) + access.displacement;
  const Allocation* allocation = allocation_near(address);
  Block& block = *warp.block;
  const int device = block.launch->device;
  if (!allocation || address - allocation->address + width > allocation->bytes || address & (width - 1) ||
      !(allocation->readers >> device & 1)) [[unlikely]]
    reject_global(warp, access, leader, address, allocation);

  // Offsets are 31 bits, so a span reaches at most 1 GiB to either side of its leader, and keeps to its high word.
  constexpr u64 kReach = (1 << 30) - 64;
  const u64 offset = address - allocation->address;
  const u32 before = std::min<u64>({offset, kReach, leader_low}) & ~(width - 1);
  const u32 after = std::min<u64>({allocation->bytes - offset - width, kReach, ~leader_low});
  lanes &= measure(low, leader_low - before, before + after, width, span);
  keep(span, lanes & lanes_where([&](u32 lane) { return high[lane] == leader_high; }));
  span.base = allocation->data + (offset - before);
  block.progressed |= access.intent == Intent::kWrite || access.intent == Intent::kVolatileWrite;
  if (block.watched) watch_global(warp, access, *allocation, span);
  if (allocation->device != device && allocation->device >= 0) cross_link(device, *allocation, access, span);
}

template <>
void locate<Space::kShared>(Warp& warp, const Access& access, u32 lanes, Span& span) {
  const Block& block = *warp.block;
  locate_small(warp, access, lanes, span, "shared", kSharedReserved, block.shared_end);
  span.base = block.shared;
  if (block.watched) watch_shared(warp, access, span);
}

template <>
void locate<Space::kLocal>(Warp& warp, const Access& access, u32 lanes, Span& span) {
  const u32 frame = warp.block->launch->kernel->local_bytes;
  locate_small(warp, access, lanes, span, "local", 0, frame);
  EACH_LANE(lane) span.offsets.lane[lane] += lane * frame;
  span.base = warp.local;
}

template <>
void locate<Space::kParameter>(Warp& warp, const Access& access, u32 lanes, Span& span) {
  const std::vector<u8>& parameters = warp.block->launch->parameters;
  locate_small(warp, access, lanes, span, "parameter", 0, writes(access.intent) ? 0 : parameters.size());
  span.base = const_cast<u8*>(parameters.data());
}

template <>
void locate<Space::kGeneric>(Warp& warp, const Access& access, u32 lanes, Span& span) {
  const u32* high = warp.slot(access.address) + kLanes;
  // A displacement may carry an address into its window from just below.
  const u32 leader = high[first_lane(lanes)], window = (leader + 1) & ~1u;
  lanes &= lanes_where([&](u32 lane) { return high[lane] == leader; });
  if (window == window_of(Space::kShared)) return locate<Space::kShared>(warp, access, lanes, span);
  if (window == window_of(Space::kLocal)) return locate<Space::kLocal>(warp, access, lanes, span);
  if (window == window_of(Space::kParameter)) return locate<Space::kParameter>(warp, access, lanes, span);
  locate<Space::kGlobal>(warp, access, lanes, span);
}

}  // namespace emulator
