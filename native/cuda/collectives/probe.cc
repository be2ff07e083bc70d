#include "native/cuda/collectives/probe.h"

#include <algorithm>

#include "kernels/cuda/operand.h"
#include "kernels/sampler/noise.h"

namespace octavo::cuda {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr int kWidth = 6144;
// The third use of a channel is the first that can find an old message in its buffer.
constexpr int kRounds = 3;

template <typename T>
class Temporary {
 public:
  Temporary(Device& device, size_t count)
      : device_(device), count_(count), data_(static_cast<T*>(device.allocate(count * sizeof(T)))) {}

  // After a fault the driver refuses, and the fault is what must be reported.
  ~Temporary() {
    try {
      device_.release(data_);
    } catch (const std::exception&) {
    }
  }

  T* data() const { return data_; }

  template <typename Value>
  void fill(const Value& value) {
    std::vector<T> values(count_);
    for (size_t i = 0; i < count_; i++) values[i] = value(i);
    device_.upload(data_, values.data(), count_ * sizeof(T));
  }

  // The first index that holds something else.
  template <typename Value>
  std::optional<size_t> mismatch(const Value& value) const {
    std::vector<T> values(count_);
    device_.download(values.data(), data_, count_ * sizeof(T));
    for (size_t i = 0; i < count_; i++) {
      if (values[i] != value(i)) return i;
    }
    return std::nullopt;
  }

 private:
  Device& device_;
  size_t count_;
  T* data_;
};

struct Reduction {
  Reduction(Device& device, int rows)
      : partial(device, rows * kWidth),
        residual(device, rows * kWidth),
        weight(device, kWidth),
        output(device, rows * operand_row_size(kWidth)) {
    params.partial = partial.data();
    params.residual = residual.data();
    params.weight = weight.data();
    params.output = output.data();
    params.width = kWidth;
    params.epsilon = 1;
  }

  Temporary<float> partial, residual, weight;
  Temporary<uint8_t> output;
  ReduceNormParams params{};
};

// The barrier at which the other ranks wait must outlast it.
std::chrono::nanoseconds deadline(const Team& team) {
  return std::min<std::chrono::nanoseconds>(team.timeout() / 2, 20s);
}

uint64_t pattern(int round, int rank, size_t index) { return sampler::Noise(round, rank, 0).bits(index); }

Fault try_gather(Device& device, Exchange& exchange, int round) {
  Team& team = device.team();
  const size_t run = 2 * letter_bytes_for(team.size()) / sizeof(uint64_t);
  const auto gathered = [&](size_t i) { return pattern(round, i / run, i % run); };
  Temporary<uint64_t> data(device, team.size() * run);
  data.fill([&](size_t i) { return i / run == static_cast<size_t>(team.rank()) ? gathered(i) : 0; });
  team.barrier();
  exchange.all_gather(data.data(), run * sizeof(uint64_t));
  const std::optional<size_t> wrong = data.mismatch(gathered);
  if (const std::optional<int> silent = exchange.silent_rank()) return {Fault::kSilent, *silent};
  return wrong ? Fault{Fault::kWrongData, static_cast<int>(*wrong / run)} : Fault{};
}

Fault try_sums(Device& device, Exchange& exchange, int round) {
  // Enough spans for each of 16 ranks to own one.
  constexpr int kRows = 2;
  Team& team = device.team();
  // Small whole numbers, whose sums no rounding changes.
  const auto term = [&](int rank, size_t i) { return static_cast<float>(pattern(round, rank, i) % 127) - 63; };
  Reduction reduction(device, kRows);
  reduction.partial.fill([&](size_t i) { return term(team.rank(), i); });
  team.barrier();
  exchange.reduce_norm(reduction.params, kRows);
  const std::optional<size_t> wrong = reduction.residual.mismatch([&](size_t i) {
    float sum = 0;
    for (int rank = 0; rank < team.size(); rank++) sum += term(rank, i);
    return sum;
  });
  if (const std::optional<int> silent = exchange.silent_rank()) return {Fault::kSilent, *silent};
  return wrong ? Fault{Fault::kWrongSums} : Fault{};
}

// The slowest rank's seconds for one call.
double time_calls(Device& device, Exchange& exchange, const Reduction& reduction, int rows, int calls) {
  device.team().barrier();
  const auto start = Clock::now();
  for (int call = 0; call < calls; call++) exchange.reduce_norm(reduction.params, rows);
  device.context().synchronize();
  return std::ranges::max(device.team().exchange(std::chrono::duration<double>(Clock::now() - start).count())) / calls;
}

double time_reduction(Device& device, Exchange& exchange, const Reduction& reduction, int rows, int push_spans) {
  constexpr double kBatchSeconds = 0.005;
  constexpr int kBatches = 4, kMostCalls = 200;
  exchange.push_up_to(push_spans);
  // The best time so far sizes the next batch, so that slow calls do not hold up the start.
  double best = kBatchSeconds;
  for (int batch = 0; batch < kBatches; batch++) {
    const int calls = static_cast<int>(std::clamp<double>(kBatchSeconds / best, 1, kMostCalls));
    const double seconds = time_calls(device, exchange, reduction, rows, calls);
    best = batch == 0 ? seconds : std::min(best, seconds);
    if (batch > 0 && best > kBatchSeconds) break;
  }
  return best;
}

}  // namespace

std::optional<Verdict> test_exchange(Device& device, const Topology& topology, Exchange& exchange) {
  Team& team = device.team();
  int round = 0;
  const auto repeat = [&](const auto& attempt) {
    std::optional<Verdict> verdict;
    for (int i = 0; i < kRounds && !verdict; i++) {
      verdict = agree(team, topology.ordinals, attempt(device, exchange, round++));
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
  exchange.set_patience(deadline(team));
  if (auto verdict = repeat(try_gather)) return verdict;
  for (int push_spans : {Exchange::kAlways, 0}) {
    exchange.push_up_to(push_spans);
    if (auto verdict = repeat(try_sums)) return verdict;
  }
  exchange.set_patience(team.timeout());
  return std::nullopt;
}

std::optional<double> time_clear_lead(Device& device, Exchange& challenger, Exchange& holder) {
  constexpr int kRows = 16, kTrials = 4;
  const Reduction reduction(device, kRows);
  challenger.set_patience(deadline(device.team()));
  double challenger_worst = 0, holder_best = INFINITY;
  for (int trial = 0; trial < kTrials; trial++) {
    challenger_worst = std::max(challenger_worst, time_reduction(device, challenger, reduction, kRows, 0));
    holder_best = std::min(holder_best, time_reduction(device, holder, reduction, kRows, 0));
    if (holder_best < 2 * challenger_worst) return std::nullopt;
  }
  return holder_best / challenger_worst;
}

int time_push_limit(Device& device, Exchange& exchange) {
  const int capacity = exchange.push_capacity(kWidth);
  const Reduction reduction(device, capacity);
  int limit = 0;
  for (int rows = 1; rows <= capacity; rows += (rows + 1) / 2) {
    const double push = time_reduction(device, exchange, reduction, rows, Exchange::kAlways);
    if (push > time_reduction(device, exchange, reduction, rows, 0)) break;
    limit = rows * spans_of(kWidth);
  }
  return limit;
}

}  // namespace octavo::cuda
