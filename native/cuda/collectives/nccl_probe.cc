#include "native/cuda/collectives/nccl_probe.h"

#include <algorithm>
#include <cmath>
#include <string_view>

#include "native/cuda/collectives/trial.h"

namespace octavo::cuda {
namespace {

using namespace trial;

// NCCL changes its algorithm and protocol with the size.
constexpr int kRowCounts[] = {512, 64, 8, 1};
constexpr double kMinSpeedup = 1.1;

// From -1 to 1 with a full mantissa, so that the order of a sum shows in its last bits.
float term(int round, int rank, size_t index) { return std::ldexp(pattern(round, rank, index) % (1 << 25), -24) - 1; }

bool are_right(const std::vector<float>& sums, int round, int ranks) {
  // Each term is rounded to float16, and so is each sum of the first so many.
  const double tolerance = std::ldexp(ranks + ranks * (ranks + 1) / 2, -11);
  for (size_t i = 0; i < sums.size(); i++) {
    double exact = 0;
    for (int rank = 0; rank < ranks; rank++) exact += term(round, rank, i);
    if (!(std::fabs(sums[i] - exact) <= tolerance)) return false;
  }
  return true;
}

// As many bits as a double holds.
double checksum(const std::vector<float>& values) {
  const std::string_view bytes(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float));
  return std::hash<std::string_view>()(bytes) >> 11;
}

}  // namespace

std::string test_nccl(Device& device, Nccl& nccl) {
  ProcessGroup& tp_group = device.tp_group();
  for (int rows : kRowCounts) {
    Reduction reduction(device, rows);
    reduction.partial.fill([&](size_t i) { return term(rows, tp_group.rank(), i); });
    tp_group.barrier();
    nccl.all_reduce_rms_norm(reduction.params, rows);
    nccl.wait();
    const std::vector<float> sums = reduction.residual.read();
    if (!are_right(sums, rows, tp_group.size())) nccl.fail("it gave wrong sums");
    if (std::string failure = nccl.agree_on_failure(); !failure.empty()) return failure;
    const auto [least, most] = std::ranges::minmax(tp_group.exchange(checksum(sums)));
    if (least != most) return "its sums differ from rank to rank";
  }
  return "";
}

std::optional<size_t> measure_nccl_threshold(Device& device, Nccl& nccl, Exchange& exchange) {
  const Reduction reduction(device, kRowCounts[0]);
  std::optional<size_t> from;
  for (int rows : kRowCounts) {
    const double its = time_launches(
        device.tp_group(), [&] { nccl.all_reduce_rms_norm(reduction.params, rows); }, [&] { nccl.wait(); });
    const double ours = time_launches(
        device.tp_group(), [&] { exchange.all_reduce_rms_norm(reduction.params, rows); },
        [&] { device.context().synchronize(); });
    if (ours < kMinSpeedup * its) break;
    from = static_cast<size_t>(rows) * kWidth;
  }
  return from;
}

}  // namespace octavo::cuda
