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

inline KeyFormat key_format(const Buffer& cache) {
  return is_fp8(cache) ? KeyFormat::kFp8 : cache.format == Format::kI16 ? KeyFormat::kI16 : KeyFormat::kF16;
}

// Rounded up to whole cache lines, so that no two threads write to one.
constexpr size_t in_lines(size_t floats) { return (floats + 15) / 16 * 16; }

// With fewer rows than this, each row's keys are cut into parts so that every thread has work.
inline int enough_tasks(int threads) { return threads == 1 ? 1 : 2 * threads; }

inline int key_parts(int rows, int keys, int threads) {
  constexpr int kLeastKeys = 64;
  return std::clamp(keys / kLeastKeys, 1, divide_up(enough_tasks(threads), rows));
}

// Calls attend(unit, part, parts, thread, result) for each part of each unit's keys, and then merge(unit, first result,
// parts). Results are numbered below twice enough_tasks.
template <typename AttendPart, typename Merge>
void run_in_parts(ThreadPool& pool, int units, int keys, const AttendPart& attend, const Merge& merge) {
  const int parts = key_parts(units, keys, pool.size());
  if (parts == 1) {
    // A prompt's last rows take longest, so they go first.
    pool.run(units, [&](int task, int thread) {
      attend(units - 1 - task, 0, 1, thread, thread);
      merge(units - 1 - task, thread, 1);
    });
    return;
  }
  pool.run(units * parts, [&](int task, int thread) { attend(task / parts, task % parts, parts, thread, task); });
  pool.run(units, [&](int unit, int) { merge(unit, unit * parts, parts); });
}

// Where a part of `keys` keys starts, on the edge of a tile; part `parts` starts at their end.
inline int part_start(int keys, int part, int parts) {
  return std::min<int64_t>(keys, int64_t{divide_up(keys, kTileKeys)} * part / parts * kTileKeys);
}

}  // namespace octavo::cpu
