// How the CPU's attention operations share out their work.
#pragma once

#include <algorithm>
#include <stdexcept>
#include <string>

#include "kernels/cpu/attention.h"
#include "native/cpu/ops.h"
#include "native/program/attention.h"

namespace octavo::cpu {

inline void require_whole_vectors(const char* what, int width) {
  if (width % 32 != 0) {
    throw std::runtime_error(std::string(what) + " is " + std::to_string(width) + " wide, not a multiple of 32");
  }
}

// Rounded up to whole cache lines, so that no two threads write to one.
constexpr size_t in_lines(size_t floats) { return (floats + 15) / 16 * 16; }

// With fewer rows than this, each row's keys are cut into parts so that every thread has work.
inline int enough_tasks(int threads) { return threads == 1 ? 1 : 2 * threads; }

inline int key_parts(int rows, int keys, int threads) {
  constexpr int kLeastKeys = 64;
  return std::clamp(keys / kLeastKeys, 1, divide_up(enough_tasks(threads), rows));
}

// Where a part of `keys` keys starts, on the edge of a tile; part `parts` starts at their end.
inline int part_start(int keys, int part, int parts) {
  return std::min<int64_t>(keys, int64_t{divide_up(keys, kTileKeys)} * part / parts * kTileKeys);
}

}  // namespace octavo::cpu
