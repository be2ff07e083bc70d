#include "native/cuda/collectives/trial.h"

#include <algorithm>

#include "kernels/sampler/noise.h"

namespace octavo::cuda::trial {

// The barrier at which the other ranks wait must outlast it.
std::chrono::nanoseconds deadline(const ProcessGroup& tp_group) {
  return std::min<std::chrono::nanoseconds>(tp_group.timeout() / 2, std::chrono::seconds(20));
}

uint64_t pattern(int round, int rank, size_t index) { return sampler::Noise(round, rank, 0).bits(index); }

double time_launches(ProcessGroup& tp_group, const std::function<void()>& launch, const std::function<void()>& wait) {
  using Clock = std::chrono::steady_clock;
  constexpr double kBatchSeconds = 0.005;
  constexpr int kBatches = 4, kMaxCalls = 200;
  // The best time so far sizes the next batch, so that slow calls do not hold up the start.
  double best = kBatchSeconds;
  for (int batch = 0; batch < kBatches; batch++) {
    const int calls = static_cast<int>(std::clamp<double>(kBatchSeconds / best, 1, kMaxCalls));
    tp_group.barrier();
    const auto start = Clock::now();
    for (int call = 0; call < calls; call++) launch();
    wait();
    const std::chrono::duration<double> elapsed = Clock::now() - start;
    const double seconds = std::ranges::max(tp_group.exchange(elapsed.count())) / calls;
    best = batch == 0 ? seconds : std::min(best, seconds);
    if (batch > 0 && best > kBatchSeconds) break;
  }
  return best;
}

}  // namespace octavo::cuda::trial
