// What the measuring kernels share with the host.
#pragma once

#include <cstddef>
#include <cstdint>

struct Timing {
  uint64_t cycles, nanoseconds;
  // Where the chain ended.
  uint64_t value;
};

constexpr uint32_t kLineWords = 32;
constexpr int kIndependentMmas = 8;
// Further apart than any prefetch can reach.
constexpr uint32_t kPrefetchStrideWords = 1024;

// Visits each of a power of two of lines once, in an order that no prefetcher follows.
constexpr uint32_t next_line(uint32_t line, uint32_t lines) { return (line * 1664525u + 1013904223u) % lines; }
