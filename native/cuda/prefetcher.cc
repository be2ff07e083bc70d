#include "native/cuda/prefetcher.h"

#include <algorithm>

#include "kernels/paging.h"

namespace octavo::cuda {
namespace {

// At a line every other cycle from each, the fewest that keep DRAM busy, and several times that.
constexpr int kMinSpareBlocks = 10, kSpareBlocks = 32;
// Bounds the work of compiling a model whose weights all fit the cache.
constexpr size_t kMaxLaterWeights = 64;
// A norm's weights or a bias: a miss costs its reader a trip to DRAM, and a prefetch next to nothing.
constexpr size_t kSmallBytes = 64 << 10;

size_t bytes_of(const Backend& device, const Matrix& matrix) { return device.matrix_bytes(matrix); }
size_t bytes_of(const Backend&, const Buffer& buffer) { return buffer.rows * buffer.row_bytes; }

}  // namespace

void Prefetcher::add_weights(const Operation& operation, size_t expert_bytes_per_row,
                             std::vector<Weight>& weights) const {
  const auto add = [&](const auto& weight) {
    weights.push_back({static_cast<const uint8_t*>(weight.data), bytes_of(device_, weight), expert_bytes_per_row});
  };
  const size_t first = weights.size();
  std::visit([&](const auto& op) { op.for_each_prefetched(add); }, operation);
  // The smallest first: few blocks read them, so their misses come one after another.
  std::ranges::stable_sort(weights.begin() + first, weights.end(), {}, &Weight::bytes);
}

size_t Prefetcher::expert_bytes_per_row(const Operation& operation) const {
  const auto* moe = std::get_if<FusedMoe>(&operation);
  if (!moe || !moe->routed) return 0;
  const FusedMoe::Routed& routed = *moe->routed;
  const size_t all = bytes_of(device_, routed.gate) + bytes_of(device_, routed.up) + bytes_of(device_, routed.down);
  return all / (routed.first_unit.size() - 1) * routed.experts.width;
}

size_t Prefetcher::fetched_of(const Weight& weight) const {
  const auto found = fetched_.find(weight.data);
  return found == fetched_.end() ? 0 : std::min(found->second, weight.bytes);
}

Kernel Prefetcher::follow(const Operation& operation, std::span<const Operation> following, Kernel kernel) {
  Lookahead lookahead;
  add_weights(operation, 0, lookahead.own);
  size_t experts = expert_bytes_per_row(operation);
  for (const Operation& later : following) {
    if (lookahead.later.size() >= kMaxLaterWeights) break;
    add_weights(later, experts, lookahead.later);
    experts += expert_bytes_per_row(later);
  }
  return [this, lookahead = std::move(lookahead), kernel = std::move(kernel)](const Extent& extent) {
    // A prefill's matmuls are not bound by reading their weights.
    current_ = extent.rows <= kMaxDecodingRows && tuning_.prefetch_bytes > 0 ? &lookahead : nullptr;
    rows_ = extent.rows;
    const std::unique_ptr<Prefetcher, void (*)(Prefetcher*)> leave(this,
                                                                   [](Prefetcher* it) { it->current_ = nullptr; });
    kernel(extent);
    for (const Weight& weight : lookahead.own) fetched_.erase(weight.data);
  };
}

Grid Prefetcher::with_spare_blocks(Grid grid, int resident, double microseconds, Prefetch& prefetch) {
  prefetch = {
      .first_block = grid.x, .stride = static_cast<uint32_t>(tuning_.prefetch_stride), .count = 0, .ranges = {}};
  // Spare blocks that had to wait for a multiprocessor would only lengthen the launch.
  const int64_t vacant = int64_t{resident} * target_.multiprocessors / grid.y - grid.x;
  if (!current_ || microseconds == 0 || vacant * grid.y < kMinSpareBlocks) return grid;

  int64_t budget = microseconds / all_reduce(1) * tuning_.prefetch_bytes, ahead = 0;
  for (const Weight& weight : current_->own) budget -= weight.bytes - fetched_of(weight);
  for (const Weight& weight : current_->later) {
    // It has to outlast, in the cache, the experts that are read before it.
    const int64_t cache = target_.l2_bytes, left = cache / 8 * 7 - weight.expert_bytes_per_row * rows_;
    const int64_t done = fetched_of(weight), room = std::min(cache / 4, left) - ahead;
    if (room <= 0 || prefetch.count == Prefetch::kMaxRanges) break;
    ahead += weight.bytes;
    // A range that stops short ends on a line, where the next launch starts.
    const int64_t allowed = weight.bytes <= kSmallBytes ? kSmallBytes : std::min(room - done, budget) / 128 * 128;
    const int64_t bytes = std::min<int64_t>(weight.bytes - done, allowed);
    if (bytes <= 0) continue;
    prefetch.ranges[prefetch.count++] = {weight.data + done, static_cast<uint32_t>(bytes)};
    fetched_[weight.data] = done + bytes;
    budget -= bytes;
  }
  if (prefetch.count > 0) grid.x += std::min<int64_t>(vacant, divide_up(kSpareBlocks, grid.y));
  return grid;
}

}  // namespace octavo::cuda
