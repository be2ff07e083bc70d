// A GPU's settings that help on one machine and hurt on another. `Tuning` in src/addon/types.ts says what each means.
#pragma once

#include <cstddef>
#include <optional>

namespace octavo {

// How GPUs exchange data.
enum class AllReduce { kAuto, kPeer, kHost, kOneShot, kTwoShot, kTwoLevel, kRing, kNccl };

struct Tuning {
  size_t prefetch_bytes = 0;
  int prefetch_stride = 128;
  bool dependent_launch = false;
  std::optional<int> overlap_rows = {};
  std::optional<AllReduce> decode_route = {}, prefill_route = {};
};

}  // namespace octavo
