// Plans the launches of kernels/cuda/attention/attend.cu: one in decode, and in prefill another for the bands.
#include <algorithm>
#include <numeric>

#include "native/cuda/kernel_table.h"
#include "native/cuda/ops/attention_widths.h"

namespace octavo::cuda {
namespace {

constexpr int kMostColumns = AttendParams::kMostGroups * kGroupColumns;
// One warp merges all of a unit's parts, so more would cost more than they save.
constexpr int kMostParts = 64;
// Decoding rows lead a step, and only they need their keys cut when a chunk follows them.
constexpr int kMostCutRows = 256;
// The columns of partial results that scratch holds, at about 1 KiB each.
constexpr int kPartialColumns = 32768;
// A row's heads are halved between blocks down to this many, to shorten the merge, while multiprocessors would idle.
constexpr int kLeastUnitHeads = 4;

// Launches follow one another, so all layers count in the same words. A cut unit has at least two partial columns.
struct Arrivals {
  explicit Arrivals(Device& device)
      : counts(static_cast<uint32_t*>(device.allocate(kPartialColumns / 2 * AttendParams::kWarps * sizeof(uint32_t)))) {
  }

  uint32_t* counts;
};

class Attention {
 public:
  Attention(Device& device, const Attend& op)
      : device_(device), choices_(device, is_fp8(op.cache) ? "attend fp8" : "attend") {
    base_.scale = op.scale;
    base_.heads = op.heads;
    base_.top_k = op.selection ? op.selection->width : INT_MAX;
    base_.arrivals = device.shared<Arrivals>().counts;

    // The last band and the last run of heads may be partly empty.
    const int64_t columns = int64_t{op.output.rows + kMostColumns} * (base_.heads + kLeastUnitHeads);
    partial_columns_ = std::min<int64_t>(kPartialColumns, columns * parts_for(context_of(op.paging)));
    device.reserve_scratch(partial_columns_ * (kLatent * sizeof(uint16_t) + AttendParams::kWarps * sizeof(float)));
  }

  void operator()(const Attend& op, const Extent& extent) const {
    const int band_heads = std::gcd(base_.heads, kMostColumns);
    AttendParams params = base_;
    params.rows = op.paging.rows.as<Row>();
    params.table = page_table_of(op.paging);
    params.rotation = op.rotation.as<float>();
    params.latent_queries = op.latent_queries.as<float>();
    params.rotary_queries = op.rotary_queries.as<float>();
    params.cache = op.cache.as<uint8_t>();
    params.selection = op.selection ? op.selection->as<int32_t>() : nullptr;
    params.output = op.output.as<uint8_t>();
    params.row_count = extent.rows;
    params.band_rows = is_prefill(extent) ? kMostColumns / band_heads : 1;
    if (params.band_rows > 1) launch(params, params.band_rows, band_heads, extent.longest);

    int unit_heads = divide_up(base_.heads, divide_up(base_.heads, kMostColumns));
    const int64_t blocks = int64_t{extent.rows} * parts_for(extent.longest);
    while (blocks > 1 && unit_heads >= 2 * kLeastUnitHeads &&
           blocks * divide_up(base_.heads, divide_up(unit_heads, 2)) <= device_.target().multiprocessors) {
      unit_heads = divide_up(unit_heads, 2);
    }
    launch(params, 1, unit_heads, extent.longest);
  }

 private:
  int parts_for(int longest) const {
    return std::clamp(divide_up(std::min(longest, base_.top_k), AttendParams::kLeastPartKeys), 1, kMostParts);
  }

  void launch(AttendParams p, int unit_rows, int unit_heads, int longest) const {
    const int units = divide_up(p.row_count, unit_rows), head_runs = divide_up(p.heads, unit_heads);
    const int columns = unit_rows * unit_heads;
    p.unit_rows = unit_rows;
    p.unit_heads = unit_heads;

    // Keys are cut to fill the GPU, and so that one long row does not keep a batch of short ones waiting.
    p.cut_units = std::min(units, kMostCutRows);
    const int to_fill =
        choices_[columns].plan.blocks_per_multiprocessor * device_.target().multiprocessors / (units * head_runs);
    const int for_length = unit_rows > 1 ? 1 : divide_up(std::min(longest, p.top_k), AttendParams::kLongPartKeys);
    const int room = partial_columns_ / (p.cut_units * head_runs * columns);
    p.most_parts = std::max(1, std::min({std::max(to_fill, for_length), parts_for(longest), room}));
    p.least_parts = std::clamp(to_fill, 1, p.most_parts);
    if (p.most_parts == 1) p.cut_units = 0;
    p.partial_outputs = reinterpret_cast<uint16_t*>(device_.scratch());
    p.partial_log_sums = reinterpret_cast<float*>(p.partial_outputs + partial_columns_ * kLatent);

    const int blocks = units + p.cut_units * (p.most_parts - 1);
    const bool alone = columns <= kGroupColumns && blocks * head_runs <= device_.target().multiprocessors;
    const KernelChoice& choice = choices_[alone ? 0 : columns];
    device_.context().launch(choice.kernels[0], Grid(blocks, head_runs), AttendParams::kThreads,
                             choice.plan.shared_bytes, p);
  }

  Device& device_;
  KernelChoices choices_;
  AttendParams base_{};
  int partial_columns_;
};

}  // namespace

RowKernel<Attend> prepare(Device& device, const Attend& op) {
  require_width("the latent", op.latent, kLatent);
  require_width("the rotary part", op.rotation.width, kRotary);
  return Attention(device, op);
}

}  // namespace octavo::cuda
