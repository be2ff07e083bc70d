// An exact top-k by radix selection. One histogram of every score's leading bits finds the bin that holds the cut, the
// cut is found among that bin's scores alone, and a last pass lists what reaches it. Time is linear, whatever the ties.
#include <algorithm>
#include <bit>

#include "kernels/cpu/attention.h"
#include "kernels/score_order.h"

namespace octavo::cpu {
namespace {

constexpr int kDigitBits = 11, kBins = 1 << kDigitBits;

struct Cut {
  uint32_t order;
  int ties;  // how many of the scores that equal it are taken
};

// Overwrites `orders` with ever fewer candidates.
Cut find_cut(uint32_t* orders, int count, int wanted) {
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
  Cut cut = find_cut(workspace, count, wanted);
  for (int position = 0, taken = 0; taken < wanted; position++) {
    const uint32_t order = order_at(position);
    positions[taken] = position;
    if (order == cut.order) [[unlikely]] {
      taken += cut.ties-- > 0;
    } else {
      taken += order > cut.order;
    }
  }
}

}  // namespace octavo::cpu
