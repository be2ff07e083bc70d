// Shares out the prefetching of a decoding step's weights among the launches that leave DRAM idle. Each takes up where
// the last one stopped, so the weights arrive in the order of their use, up to a quarter of the L2 cache ahead.
#pragma once

#include <unordered_map>

#include "kernels/cuda/prefetch.h"
#include "native/cuda/context.h"
#include "native/cuda/target.h"
#include "native/program/backend.h"

namespace octavo::cuda {

class Prefetcher {
 public:
  // About how many microseconds a launch lasts with its own weights in the cache. The tuning's bytes are those of a
  // one-row all-reduce, and the others get theirs in proportion.
  static constexpr double kStoreKv = 1.2, kOneRowAttention = 2, kMessages = 3, kTopK = 4, kKda = 3, kHyperNorm = 4;
  // Each further row of GLM-5's takes the link for about an eighth of the first one's time.
  static constexpr double all_reduce(int rows) { return 5.5 * (1 + (rows - 1) / 8.0); }
  static constexpr double route(int rows) { return 4 + 0.4 * rows; }
  // Its latency, and its bytes at the L2 cache's rate.
  static constexpr double gemv(double bytes) { return 1.2 + bytes / 6e6; }

  Prefetcher(const Backend& device, const Target& target, const Tuning& tuning)
      : device_(device), target_(target), tuning_(tuning) {}

  // Wraps an operation's kernel, so that its launches can call `with_spare_blocks`.
  Kernel follow(const Operation& operation, std::span<const Operation> following, Kernel kernel);

  // Fills `prefetch`. `microseconds` is one of the above, and a multiprocessor holds `resident` of the launch's blocks.
  Grid with_spare_blocks(Grid grid, int resident, double microseconds, Prefetch& prefetch);

 private:
  struct Weight {
    const uint8_t* data;
    size_t bytes;
    // Routed experts that pass through the cache before it is read.
    size_t expert_bytes_per_row;
  };
  struct Lookahead {
    std::vector<Weight> own, later;
  };

  void add_weights(const Operation& operation, size_t expert_bytes_per_row, std::vector<Weight>& weights) const;
  size_t expert_bytes_per_row(const Operation& operation) const;
  size_t fetched_of(const Weight& weight) const;

  const Backend& device_;
  const Target& target_;
  const Tuning& tuning_;
  // Of the operation that is being launched.
  const Lookahead* current_ = nullptr;
  int rows_ = 0;
  // How much of each weight has been prefetched since it was last read.
  std::unordered_map<const uint8_t*, size_t> fetched_;
};

}  // namespace octavo::cuda
