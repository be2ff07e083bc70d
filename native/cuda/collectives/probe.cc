#include "native/cuda/collectives/probe.h"

#include <algorithm>
#include <cmath>

#include "native/cuda/collectives/trial.h"

namespace octavo::cuda {
namespace {

using namespace std::chrono_literals;
using namespace trial;

// The third use of a channel is the first that can find an old message in its buffer.
constexpr int kRounds = 3;

// Small whole numbers, whose sums no rounding changes.
float whole_term(int round, int rank, size_t i) { return static_cast<float>(pattern(round, rank, i) % 127) - 63; }

Fault try_gather_of(Device& device, Exchange& exchange, int round, int messages) {
  ProcessGroup& tp_group = device.tp_group();
  const size_t shard = messages * message_bytes_for(tp_group.size()) / sizeof(uint64_t);
  const auto gathered = [&](size_t i) { return pattern(round, i / shard, i % shard); };
  Temporary<uint64_t> data(device, tp_group.size() * shard);
  data.fill([&](size_t i) { return i / shard == static_cast<size_t>(tp_group.rank()) ? gathered(i) : 0; });
  tp_group.barrier();
  exchange.all_gather(data.data(), shard * sizeof(uint64_t), tp_group.size(), tp_group.size());
  const std::optional<size_t> wrong = data.mismatch(gathered);
  if (const std::optional<int> peer = exchange.timed_out_peer()) return {Fault::kTimeout, *peer};
  return wrong ? Fault{Fault::kWrongData, static_cast<int>(*wrong / shard)} : Fault{};
}

Fault try_gather(Device& device, Exchange& exchange, int round) { return try_gather_of(device, exchange, round, 2); }

Fault try_sums(Device& device, Exchange& exchange, int round, AllReduce algorithm) {
  // Enough spans for each of 16 ranks to own one.
  constexpr int kRows = 2;
  ProcessGroup& tp_group = device.tp_group();
  Reduction reduction(device, kRows);
  reduction.partial.fill([&](size_t i) { return whole_term(round, tp_group.rank(), i); });
  tp_group.barrier();
  exchange.all_reduce_rms_norm(reduction.params, kRows, algorithm);
  const std::optional<size_t> wrong = reduction.residual.mismatch([&](size_t i) {
    float sum = 0;
    for (int rank = 0; rank < tp_group.size(); rank++) sum += whole_term(round, rank, i);
    return sum;
  });
  if (const std::optional<int> peer = exchange.timed_out_peer()) return {Fault::kTimeout, *peer};
  return wrong ? Fault{Fault::kWrongSums} : Fault{};
}

// A prefill's traffic: long all-reduces, back to back. Each adds to the residual, so one wrong value in any shows.
Fault try_sustained_sums(Device& device, Exchange& exchange) {
  using Clock = std::chrono::steady_clock;
  constexpr int kRows = 512, kMaxCalls = 1024;
  // A prime, so that no two spans carry the same values.
  constexpr size_t kPeriod = 8191;
  constexpr double kSeconds = 0.1;
  ProcessGroup& tp_group = device.tp_group();
  std::vector<float> terms(kPeriod), sums(kPeriod);
  for (size_t i = 0; i < kPeriod; i++) {
    terms[i] = whole_term(0, tp_group.rank(), i);
    for (int rank = 0; rank < tp_group.size(); rank++) sums[i] += whole_term(0, rank, i);
  }
  Reduction reduction(device, kRows);
  reduction.params.accumulate = true;
  reduction.partial.fill([&](size_t i) { return terms[i % kPeriod]; });
  tp_group.barrier();
  const auto start = Clock::now();
  int calls = 0;
  for (double seconds = 0; seconds < kSeconds && calls < kMaxCalls;) {
    for (const int end = std::max(1, 2 * calls); calls < end; calls++)
      exchange.all_reduce_rms_norm(reduction.params, kRows);
    device.context().synchronize();
    seconds = std::ranges::max(tp_group.exchange(std::chrono::duration<double>(Clock::now() - start).count()));
  }
  if (const std::optional<int> peer = exchange.timed_out_peer()) return {Fault::kTimeoutUnderLoad, *peer};
  const bool wrong = reduction.residual.mismatch([&](size_t i) { return calls * sums[i % kPeriod]; }).has_value();
  return wrong ? Fault{Fault::kWrongSums} : Fault{};
}

double time_reduction(Device& device, Exchange& exchange, const Reduction& reduction, int rows, int one_shot_spans) {
  exchange.one_shot_up_to(one_shot_spans);
  return time_launches(
      device.tp_group(), [&] { exchange.all_reduce_rms_norm(reduction.params, rows); },
      [&] { device.context().synchronize(); });
}

}  // namespace

std::optional<Diagnosis> test_exchange(Device& device, const Topology& topology, Exchange& exchange) {
  ProcessGroup& tp_group = device.tp_group();
  int round = 0;
  const auto repeat = [&](const auto& attempt) {
    std::optional<Diagnosis> diagnosis;
    for (int i = 0; i < kRounds && !diagnosis; i++) {
      diagnosis = agree(tp_group, topology.ordinals, attempt(device, exchange, round++));
    }
    return diagnosis;
  };

  // Once every sender's kernel has ended its data must be there. So a dead link shows at once, and a slow rank is
  // never taken for one.
  exchange.order_on_host(true);
  exchange.set_timeout(100ms);
  if (auto diagnosis = repeat(try_gather)) return diagnosis;

  // Then as in a step, where data must arrive while kernels run.
  exchange.order_on_host(topology.shares_gpus);
  exchange.set_timeout(deadline(tp_group));
  if (auto diagnosis = repeat(try_gather)) return diagnosis;
  for (const AllReduce algorithm : {AllReduce::kOneShot, AllReduce::kTwoShot, AllReduce::kTwoLevel, AllReduce::kRing}) {
    if (!exchange.has(algorithm)) continue;
    const auto attempt = [&](Device&, Exchange&, int round) { return try_sums(device, exchange, round, algorithm); };
    if (auto diagnosis = repeat(attempt)) return diagnosis;
  }
  return std::nullopt;
}

std::optional<Diagnosis> test_under_load(Device& device, const Topology& topology, Exchange& exchange) {
  if (auto diagnosis = agree(device.tp_group(), topology.ordinals, try_sustained_sums(device, exchange)))
    return diagnosis;
  // Messages rely on a flag that follows its data, so every channel is kept busy through both of its buffers and again.
  Fault fault = try_gather_of(device, exchange, -1, kRounds * exchange.message_blocks());
  if (fault.kind == Fault::kTimeout) fault.kind = Fault::kTimeoutUnderLoad;
  return agree(device.tp_group(), topology.ordinals, fault);
}

std::optional<Diagnosis> agree_on_timeout(Device& device, const Topology& topology, const Exchange& exchange) {
  const std::optional<int> peer = exchange.timed_out_peer();
  return agree(device.tp_group(), topology.ordinals, peer ? Fault{Fault::kTimeoutUnderLoad, *peer} : Fault{});
}

std::optional<double> measure_speedup(Device& device, Exchange& candidate, Exchange& current) {
  constexpr int kRows = 16, kTrials = 4;
  const Reduction reduction(device, kRows);
  candidate.set_timeout(deadline(device.tp_group()));
  double candidate_worst = 0, current_best = INFINITY;
  for (int trial = 0; trial < kTrials; trial++) {
    candidate_worst = std::max(candidate_worst, time_reduction(device, candidate, reduction, kRows, 0));
    current_best = std::min(current_best, time_reduction(device, current, reduction, kRows, 0));
    if (current_best < 2 * candidate_worst) return std::nullopt;
  }
  return current_best / candidate_worst;
}

int time_two_level_limit(Device& device, Exchange& exchange) {
  // The links bound the largest of these as they do a prefill.
  constexpr int kSizes[] = {32, 8, 4, 2, 1};
  constexpr double kLeastGain = 1.03;
  const Reduction reduction(device, kSizes[0]);
  const auto time = [&](int rows, int two_level_spans) {
    exchange.two_level_from(two_level_spans);
    return time_reduction(device, exchange, reduction, rows, 0);
  };
  int limit = Exchange::kNever;
  for (const int rows : kSizes) {
    if (kLeastGain * time(rows, 0) > time(rows, Exchange::kNever)) break;
    limit = rows * spans_of(kWidth);
  }
  return limit;
}

int time_one_shot_limit(Device& device, Exchange& exchange) {
  const int capacity = exchange.one_shot_capacity(kWidth);
  const Reduction reduction(device, capacity);
  int limit = 0;
  for (int rows = 1; rows <= capacity; rows += (rows + 1) / 2) {
    const double one_shot = time_reduction(device, exchange, reduction, rows, Exchange::kAlways);
    if (one_shot > time_reduction(device, exchange, reduction, rows, 0)) break;
    limit = rows * spans_of(kWidth);
  }
  return limit;
}

}  // namespace octavo::cuda
