// System-scope loads and stores, for memory that other GPUs or the host touch while a kernel runs, and the one spin
// loop that waits on it.
#pragma once

#include "kernels/cuda/collectives/params.h"
#include "kernels/cuda/ptx.cuh"

namespace octavo::cuda {

OCTAVO_DEVICE uint32_t load_relaxed(const uint32_t* from) {
  uint32_t word;
  asm volatile("ld.relaxed.sys.global.u32 %0, [%1];" : "=r"(word) : "l"(from) : "memory");
  return word;
}

// Four separate 32-bit accesses, in no order.
OCTAVO_DEVICE uint4 load_relaxed(const uint4* from) {
  uint4 words;
  asm volatile("ld.relaxed.sys.global.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)
               : "l"(from)
               : "memory");
  return words;
}

OCTAVO_DEVICE void store_relaxed(uint4* to, uint4 words) {
  asm volatile("st.relaxed.sys.global.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(to), "r"(words.x), "r"(words.y),
               "r"(words.z), "r"(words.w)
               : "memory");
}

OCTAVO_DEVICE uint32_t load_acquire(const uint32_t* from) {
  uint32_t word;
  asm volatile("ld.acquire.sys.global.u32 %0, [%1];" : "=r"(word) : "l"(from) : "memory");
  return word;
}

OCTAVO_DEVICE void store_release(uint32_t* to, uint32_t word) {
  asm volatile("st.release.sys.global.u32 [%0], %1;" ::"l"(to), "r"(word) : "memory");
}

OCTAVO_DEVICE uint64_t nanoseconds_now() {
  uint64_t now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

OCTAVO_DEVICE bool is_broken(const Links& links) {
  return __any_sync(kAllLanes, *static_cast<const volatile uint32_t*>(&links.counters->broken));
}

OCTAVO_DEVICE bool should_stop(const Links& links, uint64_t waited_ns, uint64_t patience_ns, unsigned late_ranks) {
  // Reading the abort word crosses PCIe, so a short wait never does.
  constexpr uint64_t kOrdinaryWaitNs = 1'000'000;
  if (is_broken(links)) return true;
  if (__all_sync(kAllLanes, waited_ns < kOrdinaryWaitNs)) return false;
  const bool aborted = __any_sync(kAllLanes, *static_cast<const volatile uint32_t*>(links.abort_word));
  if (!aborted && __all_sync(kAllLanes, waited_ns < patience_ns)) return false;
  if (threadIdx.x % kWarpSize == 0 && atomicExch(&links.counters->broken, 1) == 0) {
    *static_cast<volatile int32_t*>(links.failure) = aborted ? kAborted : __ffs(late_ranks);
  }
  return true;
}

// A whole warp calls `poll`, which gives a bit for each rank that the lane still lacks data from, until none lacks any.
// False if the time ran out or the process group was aborted.
template <typename Poll>
OCTAVO_DEVICE bool wait_for_ranks(const Links& links, uint64_t patience_ns, const Poll& poll) {
  constexpr unsigned kPollsPerCheck = 64, kPauseStepNs = 16;
  uint64_t start = 0;
  for (unsigned polls = 1;; polls++) {
    const unsigned late_ranks = __reduce_or_sync(kAllLanes, poll());
    if (late_ranks == 0) return true;
    if (polls == 1) start = nanoseconds_now();
    if (polls % kPollsPerCheck == 0 && should_stop(links, nanoseconds_now() - start, patience_ns, late_ranks)) {
      return false;
    }
    __nanosleep(min(polls, kPollsPerCheck) * kPauseStepNs);
  }
}

}  // namespace octavo::cuda
