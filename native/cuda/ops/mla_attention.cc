// Plans the launches of kernels/cuda/attention/mla_attention.cu: one in decode, and in prefill another for the bands.
#include <algorithm>
#include <numeric>

#include "native/cuda/kernel_table.h"
#include "native/cuda/ops/attention_widths.h"

namespace octavo::cuda {
namespace {

constexpr int kMaxColumns = MlaParams::kMaxGroups * kGroupColumns;
// One warp merges all of a work item's splits, so more would cost more than they save.
constexpr int kMaxSplits = 64;
// Decoding rows lead a step, and only they need their keys split when a chunk follows them.
constexpr int kMaxSplitRows = 256;
// The columns of partial results that scratch holds, at about 1 KiB each.
constexpr int kPartialColumns = 32768;
// A row's heads are divided among blocks down to this many, to shorten the merge, while multiprocessors would idle.
constexpr int kMinItemHeads = 4;

// Launches follow one another, so all layers count in the same words. A split item has two or more partial columns.
struct Arrivals {
  explicit Arrivals(Device& device)
      : counts(static_cast<uint32_t*>(device.allocate(kPartialColumns / 2 * MlaParams::kWarps * sizeof(uint32_t)))) {}

  uint32_t* counts;
};

class MlaKernel {
 public:
  MlaKernel(Device& device, const MlaAttention& op)
      : device_(device), choices_(device, is_fp8(op.cache) ? "mla_attention fp8" : "mla_attention") {
    base_.scale = op.scale;
    base_.heads = op.heads;
    base_.top_k = op.selection ? op.selection->width : INT_MAX;
    base_.arrivals = device.shared<Arrivals>().counts;

    // The last band and the last group of heads may be partly empty.
    const int64_t columns = int64_t{op.output.rows + kMaxColumns} * (base_.heads + kMinItemHeads);
    partial_columns_ = std::min<int64_t>(kPartialColumns, columns * splits_for(context_of(op.paging)));
    device.reserve_scratch(partial_columns_ * (kKvLoraRank * sizeof(uint16_t) + MlaParams::kWarps * sizeof(float)));
  }

  void operator()(const MlaAttention& op, const Extent& extent) const {
    const int band_heads = std::gcd(base_.heads, kMaxColumns);
    MlaParams params = base_;
    params.rows = op.paging.rows.as<Row>();
    params.table = page_table_of(op.paging);
    params.cos_sin = op.cos_sin.as<float>();
    params.q_absorbed = op.q_absorbed.as<float>();
    params.q_rope = op.q_rope.as<float>();
    params.cache = op.cache.as<uint8_t>();
    params.selection = op.selection ? op.selection->as<int32_t>() : nullptr;
    params.output = op.output.as<uint8_t>();
    params.row_count = extent.rows;
    params.band_rows = is_prefill(extent) ? kMaxColumns / band_heads : 1;
    if (params.band_rows > 1) launch(params, params.band_rows, band_heads, extent.longest);

    int item_heads = divide_up(base_.heads, divide_up(base_.heads, kMaxColumns));
    const int64_t blocks = int64_t{extent.rows} * splits_for(extent.longest);
    while (blocks > 1 && item_heads >= 2 * kMinItemHeads &&
           blocks * divide_up(base_.heads, divide_up(item_heads, 2)) <= device_.target().multiprocessors) {
      item_heads = divide_up(item_heads, 2);
    }
    launch(params, 1, item_heads, extent.longest);
  }

 private:
  int splits_for(int longest) const {
    return std::clamp(divide_up(std::min(longest, base_.top_k), MlaParams::kMinSplitKeys), 1, kMaxSplits);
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
    device_.context().launch(choice.kernels[0], Grid(blocks, head_items), MlaParams::kThreads, choice.plan.shared_bytes,
                             p);
  }

  Device& device_;
  KernelChoices choices_;
  MlaParams base_{};
  int partial_columns_;
};

}  // namespace

RowKernel<MlaAttention> prepare(Device& device, const MlaAttention& op) {
  require_width("the latent", op.kv_lora_rank, kKvLoraRank);
  require_width("the RoPE part", op.cos_sin.width, kQkRopeDim);
  return MlaKernel(device, op);
}

}  // namespace octavo::cuda
