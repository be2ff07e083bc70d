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

inline int kv_splits(int rows, int keys, int threads) {
  constexpr int kMinKeys = 64;
  return std::clamp(keys / kMinKeys, 1, divide_up(enough_tasks(threads), rows));
}

// Calls attend(unit, part, parts, thread, result) for each part of each unit's keys, and then merge(unit, first result,
// parts). Results are numbered below twice enough_tasks.
template <typename AttendSplit, typename Merge>
void run_split_kv(ThreadPool& pool, int items, int keys, const AttendSplit& attend, const Merge& merge) {
  const int splits = kv_splits(items, keys, pool.size());
  if (splits == 1) {
    // A prompt's last rows take longest, so they go first.
    pool.run(items, [&](int task, int thread) {
      attend(items - 1 - task, 0, 1, thread, thread);
      merge(items - 1 - task, thread, 1);
    });
    return;
  }
  pool.run(items * splits, [&](int task, int thread) { attend(task / splits, task % splits, splits, thread, task); });
  pool.run(items, [&](int item, int) { merge(item, item * splits, splits); });
}

// Where a part of `keys` keys starts, on the edge of a tile; part `splits` starts at their end.
inline int split_start(int keys, int split, int splits) {
  return std::min<int64_t>(keys, int64_t{divide_up(keys, kTileKeys)} * split / splits * kTileKeys);
}

}  // namespace octavo::cpu
