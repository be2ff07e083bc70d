// How the CPU's attention operations divide their work.
#pragma once

#include <algorithm>
#include <stdexcept>
#include <string>

#include "generated/cpu_ops.h"
#include "kernels/cpu/attention.h"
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
constexpr size_t round_to_cache_lines(size_t floats) { return (floats + 15) / 16 * 16; }

// With fewer rows than this, each row's keys are split so that every thread has work.
inline int enough_tasks(int threads) { return threads == 1 ? 1 : 2 * threads; }

inline int kv_splits(int rows, int keys, int threads) {
  constexpr int kMinKeys = 64;
  return std::clamp(keys / kMinKeys, 1, divide_up(enough_tasks(threads), rows));
}

// Split-KV attention over work items of up to `heads` heads, whose outputs are `width` wide. Scratch memory holds each
// thread's workspace, and then the partial results.
class SplitKv {
 public:
  SplitKv(Device& device, int heads, int key_width, int width)
      : device_(device),
        heads_(heads),
        width_(width),
        thread_floats_(heads * key_width + tile_workspace(heads, key_width)),
        partial_floats_(round_to_cache_lines(heads * (width + 2))) {
    const int threads = device.pool().size();
    // Rounding the splits up can nearly double the tasks.
    device.reserve_scratch((threads * thread_floats_ + 2 * enough_tasks(threads) * partial_floats_) * sizeof(float));
  }

  // Calls attend(item, split, splits, workspace, result) for each split of each item's keys, and then
  // finish(item, first result, splits).
  void run(int items, int keys, const auto& attend, const auto& finish) const {
    ThreadPool& pool = device_.pool();
    const int splits = kv_splits(items, keys, pool.size());
    if (splits == 1) {
      // A prompt's last rows take longest, so they go first.
      return pool.run(items, [&](int task, int thread) {
        attend(items - 1 - task, 0, 1, workspace(thread), partial(thread));
        finish(items - 1 - task, partial(thread), 1);
      });
    }
    pool.run(items * splits, [&](int task, int thread) {
      attend(task / splits, task % splits, splits, workspace(thread), partial(task));
    });
    pool.run(items, [&](int item, int) { finish(item, partial(item * splits), splits); });
  }

  // Padding gets zeros.
  void merge(const Row& row, const PartialAttention& first, int splits, int heads, float* output) const {
    if (row.position < 0) return void(std::fill_n(output, heads * width_, 0.0f));
    OCTAVO_FOR_ISA(device_.isa(), merge_attention)(first, splits, partial_floats_, heads, width_, output);
  }

 private:
  float* workspace(int thread) const { return reinterpret_cast<float*>(device_.scratch()) + thread * thread_floats_; }

  PartialAttention partial(int index) const {
    float* sums = workspace(device_.pool().size()) + index * partial_floats_;
    return {sums, sums + heads_ * width_, sums + heads_ * (width_ + 1)};
  }

  Device& device_;
  int heads_, width_;
  size_t thread_floats_, partial_floats_;
};

// Where a split of `keys` keys starts, on the edge of a tile; split `splits` starts at their end.
inline int split_start(int keys, int split, int splits) {
  return std::min<int64_t>(keys, int64_t{divide_up(keys, kTileKeys)} * split / splits * kTileKeys);
}

}  // namespace octavo::cpu
