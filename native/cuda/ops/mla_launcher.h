// Plans the launches of kernels/cuda/attention/mla_attention.cu: one in decode, and in prefill another for the bands.
// Under split-KV, a merge follows each.
#pragma once

#include <algorithm>
#include <numeric>

#include "native/cuda/kernel_table.h"
#include "native/cuda/ops/attention_widths.h"

namespace octavo::cuda {

class MlaLauncher {
 public:
  // For either operation, with that many heads in up to that many rows.
  MlaLauncher(Device& device, const auto& op, int heads, int rows)
      : device_(device),
        choices_(device, std::string(op.cos_sin.width > 0 ? "mla_attention" : "mla_attention nope") +
                             (is_fp8(op.cache) ? " fp8" : "")),
        merge_(device.context().function("mla_merge_splits")) {
    require_width("the latent", op.kv_lora_rank, kKvLoraRank);
    if (require_rope_width(op.cos_sin)) require_width("a pool of keys with RoPE", op.pool_size.value_or(1), 1);
    base_.cache = static_cast<const uint8_t*>(op.cache.data);
    base_.scale = op.scale;
    base_.heads = heads;
    base_.selected = selection_of(op);
    base_.top_k = base_.selected.max_keys();
    // The last band and the last group of heads may be partly empty.
    const int64_t columns = int64_t{rows + kMaxColumns} * (heads + divide_up(heads, kMaxColumns));
    partial_columns_ = std::min<int64_t>(kPartialColumns, columns * splits_for(context_of(op.paging)));
    device.reserve_scratch(scratch_bytes());
  }

  // It uses the start of scratch memory.
  size_t scratch_bytes() const { return partial_columns_ * (kKvLoraRank * sizeof(uint16_t) + sizeof(float)); }

  // What the caller completes with its rows' buffers.
  const MlaParams& base() const { return base_; }

  void operator()(MlaParams params, bool has_bands, int longest) const {
    const int band_heads = std::gcd(base_.heads, kMaxColumns);
    params.band_rows = has_bands ? kMaxColumns / band_heads : 1;
    if (params.band_rows > 1) launch(params, params.band_rows, band_heads, longest);
    launch(params, 1, divide_up(base_.heads, divide_up(base_.heads, kMaxColumns)), longest);
  }

 private:
  static constexpr int kMaxColumns = MlaParams::kMaxGroups * kGroupColumns;
  // Decoding rows lead a step, and only they need their keys split when a chunk follows them.
  static constexpr int kMaxSplitRows = 256;
  // The columns of partial results that scratch holds, at about 1 KiB each.
  static constexpr int kPartialColumns = 32768;

  int splits_for(int longest) const {
    return std::clamp(divide_up(std::min(longest, base_.top_k), MlaParams::kMinSplitKeys), 1, MlaParams::kMaxSplits);
  }

  void launch(MlaParams p, int item_rows, int item_heads, int longest) const {
    const int items = divide_up(p.row_count, item_rows), head_items = divide_up(p.heads, item_heads);
    const int columns = item_rows * item_heads;
    p.item_rows = item_rows;
    p.item_heads = item_heads;

    // Keys are split to fill the GPU, and so that one long row does not keep a batch of short ones waiting.
    p.split_items = std::min(items, kMaxSplitRows);
    const int to_fill =
        choices_[columns].plan.blocks_per_multiprocessor * device_.target().multiprocessors / (items * head_items);
    const int for_length = item_rows > 1 ? 1 : divide_up(std::min(longest, p.top_k), MlaParams::kLongSplitKeys);
    const int room = partial_columns_ / (p.split_items * head_items * columns);
    p.max_splits = std::max(1, std::min({std::max(to_fill, for_length), splits_for(longest), room}));
    p.min_splits = std::clamp(to_fill, 1, p.max_splits);
    if (p.max_splits == 1) p.split_items = 0;
    p.partial_outputs = reinterpret_cast<uint16_t*>(device_.scratch());
    p.partial_log_sums = reinterpret_cast<float*>(p.partial_outputs + partial_columns_ * kKvLoraRank);

    const int blocks = items + p.split_items * (p.max_splits - 1);
    const bool alone = columns <= kGroupColumns && blocks * head_items <= device_.target().multiprocessors;
    const KernelChoice& choice = choices_[alone ? 0 : columns];
    // One row's keys take DRAM for about half of the launch, and more rows' for all of it.
    const Grid grid = device_.prefetcher().with_spare_blocks(Grid(blocks, head_items), 1,
                                                             items == 1 ? Prefetcher::kOneRowAttention : 0, p.prefetch);
    device_.context().launch(choice.kernels[0], grid, MlaParams::kThreads, choice.plan.shared_bytes, p);
    if (p.split_items == 0) return;
    device_.context().launch(merge_, Grid(p.split_items * columns * MlaParams::kMergeBlocks, head_items),
                             MlaParams::kThreads, 0, p);
  }

  Device& device_;
  KernelChoices choices_;
  Function merge_;
  MlaParams base_{};
  int partial_columns_;
};

}  // namespace octavo::cuda
