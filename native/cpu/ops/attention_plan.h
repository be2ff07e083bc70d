// How the CPU's attention operations divide their work.
#pragma once

#include <algorithm>
#include <cmath>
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
  // A workspace starts with `spare` floats more.
  SplitKv(Device& device, int heads, int key_width, int width, size_t spare = 0)
      : device_(device),
        heads_(heads),
        width_(width),
        thread_floats_(spare + heads * key_width + tile_workspace(heads, key_width)),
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

  // Merges the splits into one, whose total is 1 if it has any keys.
  void merge(const PartialAttention& first, int splits, const PartialAttention& result) const {
    OCTAVO_FOR_ISA(device_.isa(), merge_attention)(first, splits, partial_floats_, heads_, width_, result.sums);
    for (int head = 0; head < heads_; head++) {
      const auto at = [&](int split) { return split * partial_floats_ + head; };
      float maximum = -INFINITY, total = 0;
      for (int split = 0; split < splits; split++) maximum = std::max(maximum, first.maxima[at(split)]);
      for (int split = 0; split < splits; split++) {
        if (first.totals[at(split)] != 0)
          total += std::exp(first.maxima[at(split)] - maximum) * first.totals[at(split)];
      }
      result.maxima[head] = maximum + std::log(total);
      result.totals[head] = total != 0;
      if (total == 0) std::fill_n(result.sums + head * width_, width_, 0.0f);
    }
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

// queries[head] = scale * [absorbed | rope(the rest)], for one row of an operation's.
inline void concat_queries(const auto& op, const auto& own, int row, float* queries) {
  const int rope_dim = op.cos_sin.width, latent = op.kv_lora_rank;
  const auto scaled = [scale = op.scale](float value) { return value * scale; };
  for (int head = 0; head < own.heads; head++, queries += latent + rope_dim) {
    const float* absorbed = own.q_absorbed.template row<float>(row) + head * latent;
    const float* q_rope = own.q_rope.template row<float>(row) + head * rope_dim;
    std::transform(absorbed, absorbed + latent, queries, scaled);
    std::transform(q_rope, q_rope + rope_dim, queries + latent, scaled);
    apply_rope(queries + latent, op.cos_sin.template row<float>(row), rope_dim, false);
  }
}

// Where a split of `keys` keys starts, on the edge of a tile; split `splits` starts at their end.
inline int split_start(int keys, int split, int splits) {
  return std::min<int64_t>(keys, int64_t{divide_up(keys, kTileKeys)} * split / splits * kTileKeys);
}

}  // namespace octavo::cpu
