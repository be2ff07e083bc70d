// The cards' limits, and what the OCTAVO_EMULATOR_* variables choose.
#pragma once

#include <string>
#include <vector>

#include "timing/constants.h"

namespace emulator {

constexpr u32 kMaxThreadsPerBlock = 1024;
constexpr u32 kRegistersPerSm = 65536;
constexpr u32 kMaxSharedPerSm = 228 << 10;
constexpr u32 kSharedWithoutOptIn = 49152;
constexpr u32 kSharedReserved = 1024;
constexpr u32 kMaxParameterBytes = 32764;

struct Card {
  const char *id, *name;
  u32 architecture, multiprocessors, warps_per_sm, blocks_per_sm, shared_per_sm, l2_bytes;
  const Speeds* speeds;  // or null

  u32 shared_per_block() const { return shared_per_sm - kSharedReserved; }
};

enum Check : u32 { kRaces = 1, kUnwritten = 2, kBarriers = 4, kOrder = 8, kFences = 16 };

// What a link between two devices does with the bytes sent over it.
enum class Link { kWorking, kAbsent, kStale, kSilent, kSlow, kDying };

struct Settings {
  u32 devices;
  u64 memory_bytes;
  std::vector<Card> cards;
  u32 checks;
  u64 seed;
  double deadlock_seconds;

  Link broken_link;
  int link_from, link_to;  // -1 is every device
  u64 link_life_bytes;     // what a dying link carries before it falls silent
  u64 failing_allocation;  // counted from 1; 0 is none
  u64 losing_launch;       // likewise
  u64 failing_graph;       // likewise, and every later one
  int faulty_device;       // where those three strike; -1 is every device
  std::string slow_kernel;

  const Card& card(int device) const { return cards[device % cards.size()]; }
  Link link(int from, int to) const;
  bool strikes(int device) const { return faulty_device < 0 || faulty_device == device; }
};

// Whether work is checked and counted without being done. It is read at each call, so that a program can switch it.
bool is_launch_only();

// Whether this kernel is, by the prefixes in OCTAVO_EMULATOR_SKIP. That too is read at each call.
bool is_skipped(const std::string& kernel);

// Read once. Throws on a value that makes no sense.
const Settings& settings();

}  // namespace emulator
