// Plans the launches of kernels/cuda/gqa/.
#include <algorithm>
#include <stdexcept>
#include <string>

#include "generated/cuda_ops.h"
#include "kernels/cuda/gqa/params.h"
#include "native/cuda/kernel_table.h"
#include "native/program/attention.h"

namespace octavo::cuda {
namespace {

using Params = GqaParams;

// One thread merges all splits of its values, so more would cost more than they save.
constexpr int kMaxSplits = 128;
// A row's keys are split for their length alone past this many, so that it does not keep short rows waiting.
constexpr int kLongSplitKeys = 4096;
// Decoding rows lead a step, and only they need their keys split when a chunk follows them.
constexpr int kMaxSplitRows = 256;
// The columns of partial results that scratch holds, at up to 516 bytes each.
constexpr int kPartialColumns = 65536;

void require_head_width(int width) {
  if (width == 64 || width == 128) return;
  throw std::runtime_error("a head is " + std::to_string(width) +
                           " wide, but the CUDA kernels need 64 or 128; --device cpu serves other widths");
}

class GqaKernel {
 public:
  GqaKernel(Device& device, const GqaAttention& op)
      : device_(device),
        for_rows_(KernelChoices(device, "gqa_attention")[op.heads.width]),
        for_bands_(KernelChoices(device, "gqa_attention bands")[op.heads.width]),
        merge_(device.context().function("gqa_merge_splits")) {
    base_.heads = op.heads;
    base_.key_heads = op.heads.key_count();
    base_.scale = op.scale;
    const int group = std::min(op.heads.group_size, op.heads.count);
    base_.head_items = divide_up(group, Params::kWarpColumns);
    base_.item_heads = divide_up(group, base_.head_items);

    const int64_t columns = int64_t{op.output.rows} * op.heads.count;
    partial_columns_ = std::min<int64_t>(kPartialColumns, columns * splits_for(context_of(op.paging)));
    device.reserve_scratch((partial_columns_ * (op.heads.width + 1) + op.output.rows) * sizeof(float));
  }

  void operator()(const GqaAttention& op, const Extent& extent) const {
    Params params = base_;
    params.rows = op.paging.rows.as<Row>();
    params.table = page_table_of(op.paging);
    params.queries = op.queries.as<float>();
    params.cache = op.cache.as<uint16_t>();
    params.output = op.output.as<uint8_t>();
    params.row_count = extent.rows;
    params.has_bands = is_prefill(extent);
    if (params.has_bands) launch(params, true, extent.longest);
    launch(params, false, extent.longest);
  }

 private:
  static int splits_for(int longest) { return std::clamp(divide_up(longest, Params::kMinSplitKeys), 1, kMaxSplits); }

  void launch(Params p, bool bands, int longest) const {
    const KernelChoice& choice = bands ? for_bands_ : for_rows_;
    p.item_rows = bands ? std::min(Params::kMaxItemRows, Params::kWarps * Params::kWarpColumns / p.item_heads) : 1;
    const int items = divide_up(p.row_count, p.item_rows), row_items = p.key_heads * p.head_items;
    p.split_items = bands ? items : std::min(items, kMaxSplitRows);
    p.split_rows = std::min(p.row_count, p.split_items * p.item_rows);
    const int to_fill = choice.plan.blocks_per_multiprocessor * device_.target().multiprocessors / (items * row_items);
    const int for_length = bands ? 1 : divide_up(longest, kLongSplitKeys);
    const int room = partial_columns_ / (p.split_rows * p.heads.count);
    p.max_splits = std::max(1, std::min({std::max(to_fill, for_length), splits_for(longest), room}));
    if (p.max_splits == 1) p.split_items = 0;
    p.partial_means = reinterpret_cast<float*>(device_.scratch());
    p.partial_log_sums = p.partial_means + partial_columns_ * p.heads.width;
    p.row_splits = reinterpret_cast<int32_t*>(p.partial_log_sums + partial_columns_);

    Context& context = device_.context();
    context.launch(choice.kernels[0], Grid(items + p.split_items * (p.max_splits - 1), row_items), Params::kThreads,
                   choice.plan.shared_bytes, p);
    if (p.split_items == 0) return;
    const int row_blocks = divide_up(p.heads.count * p.heads.width, 4 * Params::kThreads);
    context.launch(merge_, Grid(p.split_rows, row_blocks), Params::kThreads, 0, p);
  }

  Device& device_;
  KernelChoice for_rows_, for_bands_;
  Function merge_;
  Params base_{};
  int partial_columns_;
};

GqaStoreParams params_of(const GqaStoreKv& op) {
  const HeadGroups& heads = op.heads;
  GqaStoreParams params{};
  params.rows = op.rows.as<Row>();
  params.cos_sin = op.cos_sin.as<float>();
  params.queries.input = op.queries.as<float>();
  params.keys.input = op.keys.as<float>();
  params.values.input = op.values.as<float>();
  if (op.biases) {
    params.queries.bias = op.biases->query.as<float>() + heads.first * heads.width;
    params.keys.bias = op.biases->key.as<float>() + heads.first_key() * heads.width;
    params.values.bias = op.biases->value.as<float>() + heads.first_key() * heads.width;
  }
  if (op.norms) {
    params.queries.weight = op.norms->query.as<float>();
    params.keys.weight = op.norms->key.as<float>();
    params.epsilon = op.norms->epsilon;
  }
  params.output = op.output.as<float>();
  params.cache = op.cache.as<uint16_t>();
  params.width = heads.width;
  params.rope_dim = op.cos_sin.width;
  params.heads = heads.count;
  params.key_heads = heads.key_count();
  params.is_neox = op.rope_style == RopeStyle::kNeox;
  return params;
}

}  // namespace

RowKernel<GqaStoreKv> prepare(Device& device, const GqaStoreKv& op) {
  require_head_width(op.heads.width);
  return [&device, function = device.context().function("gqa_store_kv")](const GqaStoreKv& op, const Extent& extent) {
    const GqaStoreParams params = params_of(op);
    const Grid grid(extent.rows, divide_up(params.heads + 2 * params.key_heads, GqaStoreParams::kWarps));
    device.context().launch(function, grid, GqaStoreParams::kThreads, 0, params);
  };
}

RowKernel<GqaAttention> prepare(Device& device, const GqaAttention& op) {
  require_head_width(op.heads.width);
  return GqaKernel(device, op);
}

}  // namespace octavo::cuda
