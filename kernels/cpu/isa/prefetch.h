// Prefetches memory that will be read once, in order.
#pragma once

#include "kernels/cpu/isa/words.h"

namespace octavo::cpu::OCTAVO_ISA {

constexpr int kLine = 64, kPage = 4096;

// A Xeon's own prefetcher follows each page apart and only a short way ahead, so one stream leaves a good part of a
// core's bandwidth unused. This fetches a window of pages side by side.
class PagesAhead {
 public:
  OCTAVO_INLINE PagesAhead(const uint8_t* start, size_t bytes)
      : next_(reinterpret_cast<uintptr_t>(start) / kPage * kPage),
        last_(reinterpret_cast<uintptr_t>(start) + bytes - 1) {}

  // Keeps a window ahead of a reader who has moved on by `bytes`.
  OCTAVO_INLINE void advance(const uint8_t*, int bytes) {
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
  static constexpr int kStreams = 6;

  uintptr_t next_, last_;
  int owed_ = kStreams * kPage;
};

// On a Zen 3 one stream is as fast, and the window's bursts stall the matmuls.
struct LinesAhead {
  OCTAVO_INLINE LinesAhead(const uint8_t*, size_t) {}

  OCTAVO_INLINE void advance(const uint8_t* reading, int bytes) {
    OCTAVO_UNROLL for (int at = 0; at < bytes; at += kLine) {
      __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(reading) + kPage + at), 0, 2);
    }
  }
};

#if defined(__AVX512F__)
using Prefetcher = PagesAhead;
#else
using Prefetcher = LinesAhead;
#endif

}  // namespace octavo::cpu::OCTAVO_ISA
