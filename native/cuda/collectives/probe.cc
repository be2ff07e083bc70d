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

Fault try_gather(Device& device, Exchange& exchange, int round) {
  ProcessGroup& tp_group = device.tp_group();
  const size_t run = 2 * message_bytes_for(tp_group.size()) / sizeof(uint64_t);
  const auto gathered = [&](size_t i) { return pattern(round, i / run, i % run); };
  Temporary<uint64_t> data(device, tp_group.size() * run);
  data.fill([&](size_t i) { return i / run == static_cast<size_t>(tp_group.rank()) ? gathered(i) : 0; });
  tp_group.barrier();
  exchange.all_gather(data.data(), run * sizeof(uint64_t));
  const std::optional<size_t> wrong = data.mismatch(gathered);
  if (const std::optional<int> silent = exchange.silent_rank()) return {Fault::kSilent, *silent};
  return wrong ? Fault{Fault::kWrongData, static_cast<int>(*wrong / run)} : Fault{};
}

Fault try_sums(Device& device, Exchange& exchange, int round) {
  // Enough spans for each of 16 ranks to own one.
  constexpr int kRows = 2;
  ProcessGroup& tp_group = device.tp_group();
  Reduction reduction(device, kRows);
  reduction.partial.fill([&](size_t i) { return whole_term(round, tp_group.rank(), i); });
  tp_group.barrier();
  exchange.all_reduce_rms_norm(reduction.params, kRows);
  const std::optional<size_t> wrong = reduction.residual.mismatch([&](size_t i) {
    float sum = 0;
    for (int rank = 0; rank < tp_group.size(); rank++) sum += whole_term(round, rank, i);
    return sum;
  });
  if (const std::optional<int> silent = exchange.silent_rank()) return {Fault::kSilent, *silent};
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
  if (const std::optional<int> silent = exchange.silent_rank()) return {Fault::kSilentUnderLoad, *silent};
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

std::optional<Verdict> test_exchange(Device& device, const Topology& topology, Exchange& exchange) {
  ProcessGroup& tp_group = device.tp_group();
  int round = 0;
  const auto repeat = [&](const auto& attempt) {
    std::optional<Verdict> verdict;
    for (int i = 0; i < kRounds && !verdict; i++) {
      verdict = agree(tp_group, topology.ordinals, attempt(device, exchange, round++));
    }
    return verdict;
  };

  // Once every sender's kernel has ended its data must be there. So a dead link shows at once, and a slow rank is
  // never taken for one.
  exchange.order_on_host(true);
  exchange.set_patience(100ms);
  if (auto verdict = repeat(try_gather)) return verdict;

  // Then as in a step, where data must arrive while kernels run.
  exchange.order_on_host(topology.shares_gpus);
  exchange.set_patience(deadline(tp_group));
  if (auto verdict = repeat(try_gather)) return verdict;
  for (int one_shot_spans : {Exchange::kAlways, 0}) {
    exchange.one_shot_up_to(one_shot_spans);
    if (auto verdict = repeat(try_sums)) return verdict;
  }
  return std::nullopt;
}

std::optional<Verdict> test_under_load(Device& device, const Topology& topology, Exchange& exchange) {
  return agree(device.tp_group(), topology.ordinals, try_sustained_sums(device, exchange));
}

std::optional<Verdict> agree_on_silence(Device& device, const Topology& topology, const Exchange& exchange) {
  const std::optional<int> silent = exchange.silent_rank();
  return agree(device.tp_group(), topology.ordinals, silent ? Fault{Fault::kSilentUnderLoad, *silent} : Fault{});
}

std::optional<double> time_clear_lead(Device& device, Exchange& challenger, Exchange& holder) {
  constexpr int kRows = 16, kTrials = 4;
  const Reduction reduction(device, kRows);
  challenger.set_patience(deadline(device.tp_group()));
  double challenger_worst = 0, holder_best = INFINITY;
  for (int trial = 0; trial < kTrials; trial++) {
    challenger_worst = std::max(challenger_worst, time_reduction(device, challenger, reduction, kRows, 0));
    holder_best = std::min(holder_best, time_reduction(device, holder, reduction, kRows, 0));
    if (holder_best < 2 * challenger_worst) return std::nullopt;
  }
  return holder_best / challenger_worst;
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
