// Prefetches memory that will be read once, in order. A core's own prefetcher follows each page apart and only a short
// way ahead, so one stream leaves a good part of its bandwidth unused. This fetches a window of pages side by side.
#pragma once

#include "kernels/cpu/isa/words.h"

namespace octavo::cpu::OCTAVO_ISA {

class ReadAhead {
 public:
  OCTAVO_INLINE ReadAhead(const uint8_t* start, size_t bytes)
      : next_(reinterpret_cast<uintptr_t>(start) / kPage * kPage),
        last_(reinterpret_cast<uintptr_t>(start) + bytes - 1) {}

  // Keeps a window ahead of a reader who has moved on by `bytes`.
  OCTAVO_INLINE void advance(int bytes) {
    for (owed_ += bytes; owed_ > 0; owed_ -= kStreams * kLine) {
      OCTAVO_UNROLL for (int stream = 0; stream < kStreams; stream++) {
        const uintptr_t line = next_ + stream * kPage;
        __builtin_prefetch(reinterpret_cast<const void*>(line < last_ ? line : last_));
      }
      next_ += kLine;
      if (next_ % kPage == 0) next_ += (kStreams - 1) * kPage;
    }
  }

 private:
  static constexpr int kLine = 64, kPage = 4096, kStreams = 6;

  uintptr_t next_, last_;
  int owed_ = kStreams * kPage;
};

}  // namespace octavo::cpu::OCTAVO_ISA
