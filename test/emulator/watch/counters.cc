#include "watch/counters.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <mutex>

#include "machine/access.h"
#include "machine/memory.h"

namespace emulator {
namespace {

constexpr u32 kSectorBytes = 32, kLineBytes = 128, kBanks = 32;

std::mutex lock;
auto& path = *new std::string;

void append(const char* kind, int device, const std::string& fields) {
  const std::lock_guard guard(lock);
  if (path.empty()) return;
  append_line(path, format("{\"kind\":\"%s\",\"process\":%d,\"device\":%d", kind, getpid(), device) + fields + "}");
}

std::string quoted(const std::string& text) {
  std::string json = "\"";
  for (const char c : text) json += c == '"' || c == '\\' || u8(c) < ' ' ? format("\\u%04x", c) : std::string(1, c);
  return json + '"';
}

// The different offsets among `lanes`, in order. Accesses are aligned, so two either coincide or do not overlap.
u32 distinct_offsets(const Span& span, u32 lanes, u32 mask, u32* offsets) {
  u32 count = 0;
  for_each_lane(lanes, [&](u32 lane) { offsets[count++] = span.offsets.lane[lane] & mask; });
  if (!std::is_sorted(offsets, offsets + count)) std::sort(offsets, offsets + count);
  return std::unique(offsets, offsets + count) - offsets;
}

}  // namespace

void count_call(const char* kind, int device) {
  {
    const std::lock_guard guard(lock);
    const char* named = getenv("OCTAVO_EMULATOR_COUNTERS");
    path = named ? named : "";
  }
  append(kind, device, "");
}

bool is_counting() {
  const std::lock_guard guard(lock);
  return !path.empty();
}

WorkCounters::Traffic& WorkCounters::traffic_to(const Allocation& allocation) {
  Traffic& traffic = traffic_[allocation.address];
  traffic.size = allocation.bytes;
  traffic.place = allocation.kind == Allocation::kDevice ? "device"
                  : allocation.kind == Allocation::kPeer ? "peer"
                                                         : "host";
  return traffic;
}

void WorkCounters::count_prefetch(u64 address) {
  if (const Allocation* near = allocation_near(address))
    traffic_to(*near).prefetched_lines.insert(address / kLineBytes);
}

void WorkCounters::count_global(const Access& access, const Allocation& allocation, const Span& span) {
  Traffic& traffic = traffic_to(allocation);
  u32 offsets[kLanes];
  const u32 count = distinct_offsets(span, span.lanes, ~0u, offsets), bytes = count * access.width;
  if (writes(access.intent)) return void(traffic.written += bytes);
  traffic.read += bytes;
  if (access.width == 16) traffic.read_wide += bytes;
  u64 sector = ~u64(0), page = ~u64(0);
  PageBits* seen = nullptr;
  for (u32 i = 0; i < count; ++i) {
    const u64 address = u64(span.base) + offsets[i];
    traffic.sectors_read += address / kSectorBytes != sector;
    sector = address / kSectorBytes;
    if (address / kPageBytes != page) seen = &traffic.pages[page = address / kPageBytes];
    u64& word = seen->words[address % kPageBytes / 64];
    const u64 bits = ((u64(1) << access.width) - 1) << address % 64;
    traffic.distinct += __builtin_popcountll(bits & ~word);
    word |= bits;
  }
}

// Lanes are served 128 bytes' worth at a time, in as many passes as the busiest bank has different words.
void WorkCounters::count_shared(const Access& access, const Span& span) {
  Passes& passes = passes_[access.op];
  const u32 group = kLanes / std::max(access.width / 4, 1u);
  for (u32 first = 0; first < kLanes; first += group) {
    u32 offsets[kLanes];
    const u32 count = distinct_offsets(span, span.lanes & (kAllLanes >> (kLanes - group) << first), ~3u, offsets);
    u8 demands[kBanks] = {}, most = 0;
    for (u32 i = 0; i < count; ++i) most = std::max(most, ++demands[offsets[i] / 4 % kBanks]);
    passes.made += most;
    passes.needed += count > 0;
  }
}

void WorkCounters::report(const Launch& launch, u32 blocks_per_multiprocessor) const {
  const Kernel& kernel = *launch.kernel;
  std::string fields = format(
      ",\"kernel\":\"%s\",\"blocks\":%lu,\"threads\":%lu,\"sharedBytes\":%u,\"blocksPerMultiprocessor\":%u,"
      "\"threadInstructions\":%lu,\"warpInstructions\":%lu,\"syncDomain\":\"%s\",\"allocations\":[",
      kernel.name.c_str(), launch.grid.volume(), launch.block.volume(),
      kernel.static_shared_bytes + launch.dynamic_shared_bytes, blocks_per_multiprocessor, thread_instructions,
      warp_instructions, launch.remote_domain ? "remote" : "default");
  const auto separator = [&] { return fields.back() == '[' ? "" : ","; };
  for (const auto& [address, traffic] : traffic_)
    fields += format(
        "%s{\"address\":%lu,\"size\":%lu,\"place\":\"%s\",\"bytesRead\":%lu,\"wideBytesRead\":%lu,"
        "\"sectorBytesRead\":%lu,\"distinctBytesRead\":%lu,\"bytesWritten\":%lu,\"bytesPrefetched\":%lu}",
        separator(), address, traffic.size, traffic.place, traffic.read, traffic.read_wide,
        traffic.sectors_read * kSectorBytes, traffic.distinct, traffic.written,
        traffic.prefetched_lines.size() * kLineBytes);
  std::map<std::string, Passes> by_line;
  for (const auto& [op, passes] : passes_) {
    Passes& total = by_line[kernel.describe(op)];
    total.made += passes.made;
    total.needed += passes.needed;
  }
  fields += "],\"sharedAccesses\":[";
  for (const auto& [line, passes] : by_line)
    fields += format("%s{\"line\":%s,\"passes\":%lu,\"conflictFreePasses\":%lu}", separator(), quoted(line).c_str(),
                     passes.made, passes.needed);
  append("kernel", launch.device, fields + "]");
}

}  // namespace emulator
