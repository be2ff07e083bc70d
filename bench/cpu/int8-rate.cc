// Prints how many int8 multiply-adds a second the given number of threads can do in registers: with VNNI if there is
// any, and else with the shortest form, whose sums stay in 16 bits. A matmul must also load, widen and scale.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <thread>
#include <vector>

#define OCTAVO_ISA native
#include "kernels/cpu/isa/words.h"

namespace {

using namespace octavo::cpu::native;

constexpr int kSums = 12, kSteps = 20'000'000;

void multiply() {
  Words codes = Words{} + 1, four = codes;
#if defined(__AVX512VNNI__)
  Ints sums[kSums] = {};
#else
  ByteProducts sums[kSums];
#endif
  for (int step = 0; step < kSteps; step++) {
    OCTAVO_UNROLL for (auto& sum : sums) {
      // So that no product is known to equal the one before.
      pin(four);
#if defined(__AVX512VNNI__)
      asm volatile("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(codes), "v"(four));
#else
      sum.add(codes, four);
#endif
    }
  }
}

}  // namespace

#if !defined(OCTAVO_SIMD)
#error "the peak int8 rate is measured only with AVX2 or AVX-512"
#endif

int main(int, char** arguments) {
  const int threads = std::atoi(arguments[1]);
  double best = 0;
  for (int attempt = 0; attempt < 5; attempt++) {
    const auto start = std::chrono::steady_clock::now();
    std::vector<std::thread> workers;
    for (int thread = 0; thread < threads; thread++) workers.emplace_back(multiply);
    for (std::thread& worker : workers) worker.join();
    const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
    best = std::max(best, 1.0 * threads * kSteps * kSums * sizeof(Words) / seconds.count());
  }
  std::printf("%.0f\n", best);
}
