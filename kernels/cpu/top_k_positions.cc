// An exact top-k by radix select, in linear time whatever the ties. A histogram of the scores' leading bits finds the
// threshold's bin, the threshold is found among that bin's scores, and a last pass lists what reaches it.
#include <algorithm>
#include <bit>

#include "kernels/cpu/attention.h"
#include "kernels/score_order.h"

namespace octavo::cpu {
namespace {

constexpr int kDigitBits = 11, kBins = 1 << kDigitBits;

struct Threshold {
  uint32_t order;
  int ties;  // how many of the scores that equal it are taken
};

// Overwrites `orders` with ever fewer candidates.
Threshold find_threshold(uint32_t* orders, int count, int wanted) {
  for (const int shift : {32 - kDigitBits, 32 - 2 * kDigitBits, 0}) {
    const auto digit = [shift](uint32_t order) { return static_cast<int>(order >> shift) & (kBins - 1); };
    int histogram[kBins] = {};
    int bin = 0;
    for (int i = 0; i < count; i++) {
      histogram[digit(orders[i])]++;
      bin = std::max(bin, digit(orders[i]));
    }
    while (histogram[bin] < wanted) wanted -= histogram[bin--];
    int kept = 0;
    for (int i = 0; i < count; i++) {
      orders[kept] = orders[i];
      kept += digit(orders[i]) == bin;
    }
    count = kept;
  }
  return {orders[0], wanted};
}

}  // namespace

void top_k_positions(const float* scores, int count, int wanted, uint32_t* workspace, int32_t* positions) {
  const auto order_at = [scores](int position) { return score_order(std::bit_cast<uint32_t>(scores[position])); };
  for (int position = 0; position < count; position++) workspace[position] = order_at(position);
  Threshold threshold = find_threshold(workspace, count, wanted);
  for (int position = 0, taken = 0; taken < wanted; position++) {
    const uint32_t order = order_at(position);
    positions[taken] = position;
    if (order == threshold.order) [[unlikely]] {
      taken += threshold.ties-- > 0;
    } else {
      taken += order > threshold.order;
    }
  }
}

}  // namespace octavo::cpu
