// Prints how many bytes a second the given number of threads can read: the best of a plain loop, of eight streams side
// by side, and of the kernels' two ways of prefetching, each tried a few times on huge pages.
#include <sys/mman.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <thread>
#include <vector>

#define OCTAVO_ISA native
#include "kernels/cpu/isa/prefetch.h"

namespace {

using namespace octavo::cpu::native;

constexpr size_t kHugePage = 2 << 20;
constexpr size_t kTotalBytes = size_t{2} << 30;

template <int kStreams, typename Prefetch = void>
void read_all(const uint8_t* data, size_t bytes) {
  constexpr bool kPrefetch = !std::is_void_v<Prefetch>;
  std::conditional_t<kPrefetch, Prefetch, LinesAhead> read_ahead(data, bytes);
  Words sum{};
  for (size_t line = 0; line < bytes / kStreams; line += kLine) {
    if (kPrefetch) read_ahead.advance(data + line, kLine);
    OCTAVO_UNROLL for (int stream = 0; stream < kStreams; stream++) {
      OCTAVO_UNROLL for (size_t at = 0; at < kLine; at += sizeof sum) {
        sum ^= load_as<Words>(data + stream * (bytes / kStreams) + line + at);
      }
    }
  }
  asm volatile("" : : "m"(sum));
}

}  // namespace

int main(int, char** arguments) {
  const int threads = std::atoi(arguments[1]);
  const size_t share = kTotalBytes / threads / kHugePage * kHugePage;
  auto* data = static_cast<uint8_t*>(std::aligned_alloc(kHugePage, kTotalBytes));
  madvise(data, kTotalBytes, MADV_HUGEPAGE);
  std::memset(data, 1, kTotalBytes);
  double best = 0;
  for (int attempt = 0; attempt < 3; attempt++) {
    for (const auto read : {read_all<1>, read_all<8>, read_all<1, PagesAhead>, read_all<1, LinesAhead>}) {
      const auto start = std::chrono::steady_clock::now();
      std::vector<std::thread> readers;
      for (int thread = 0; thread < threads; thread++) readers.emplace_back(read, data + thread * share, share);
      for (std::thread& reader : readers) reader.join();
      const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
      best = std::max(best, threads * share / seconds.count());
    }
  }
  std::printf("%.0f\n", best);
}
