// What the instructions that reach memory share.
#pragma once

#include "isa/isa.h"

// The instance of a handler template, whose first parameter is a Space, for `space`.
#define HANDLER_FOR_SPACE(space, run, ...)                                                     \
  ((space) == Space::kGlobal      ? Handler(run<Space::kGlobal __VA_OPT__(, ) __VA_ARGS__>)    \
   : (space) == Space::kShared    ? Handler(run<Space::kShared __VA_OPT__(, ) __VA_ARGS__>)    \
   : (space) == Space::kLocal     ? Handler(run<Space::kLocal __VA_OPT__(, ) __VA_ARGS__>)     \
   : (space) == Space::kParameter ? Handler(run<Space::kParameter __VA_OPT__(, ) __VA_ARGS__>) \
                                  : Handler(run<Space::kGeneric __VA_OPT__(, ) __VA_ARGS__>))

namespace emulator {

inline void ignore_cache_hints(Instruction& in) {
  in.ignore("ca cg cs lu cv wb wt nc");
  in.ignore_starting("L1::");
  in.ignore_starting("L2::");
}

// Says whether the access is one that other threads may rely on. The host orders memory more strictly than any of them.
inline bool take_ordering(Instruction& in) {
  in.ignore("cta cluster gpu sys weak mmio");
  return in.take("volatile relaxed acquire release acq_rel sc");
}

}  // namespace emulator
