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
  // The time of a one-row all-reduce, in which DRAM is taken to deliver `all_reduce_bytes`.
  static constexpr double kAllReduceMicroseconds = 5.5;

  Prefetcher(const Backend& device, const Target& target, size_t all_reduce_bytes)
      : device_(device), target_(target), bytes_per_microsecond_(all_reduce_bytes / kAllReduceMicroseconds) {}

  // Wraps an operation's kernel, so that its launches can call `widen`.
  Kernel follow(const Operation& operation, std::span<const Operation> following, Kernel kernel);

  // Fills `prefetch`, and adds its spare blocks to `grid`. The launch would last about `microseconds` with its own
  // weights in the cache, and a multiprocessor holds `resident` of its blocks.
  Grid widen(Grid grid, int resident, double microseconds, Prefetch& prefetch);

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
  double bytes_per_microsecond_;
  // Of the operation that is being launched.
  const Lookahead* current_ = nullptr;
  int rows_ = 0;
  // How much of each weight has been prefetched since it was last read.
  std::unordered_map<const uint8_t*, size_t> fetched_;
};

}  // namespace octavo::cuda
