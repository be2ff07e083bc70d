// Plans the launches of kernels/cuda/grouped/.
#include <algorithm>
#include <stdexcept>
#include <string>

#include "kernels/cuda/grouped/params.h"
#include "native/cuda/kernel_table.h"
#include "native/cuda/ops.h"
#include "native/program/attention.h"

namespace octavo::cuda {
namespace {

using Params = AttendGroupedParams;

// One thread merges all parts of its values, so more would cost more than they save.
constexpr int kMostParts = 128;
// A row's keys are cut for their length alone past this many, so that it does not keep short rows waiting.
constexpr int kLongPartKeys = 4096;
// Decoding rows lead a step, and only they need their keys cut when a chunk follows them.
constexpr int kMostCutRows = 256;
// The columns of partial results that scratch holds, at up to 516 bytes each.
constexpr int kPartialColumns = 65536;

void require_head_width(int width) {
  if (width == 64 || width == 128) return;
  throw std::runtime_error("a head is " + std::to_string(width) +
                           " wide, but the CUDA kernels need 64 or 128; --device cpu serves other widths");
}

class GroupedAttention {
 public:
  GroupedAttention(Device& device, const AttendGrouped& op)
      : device_(device),
        for_rows_(KernelChoices(device, "attend_grouped")[op.heads.width]),
        for_bands_(KernelChoices(device, "attend_grouped bands")[op.heads.width]),
        merge_(device.context().function("merge_grouped")) {
    base_.heads = op.heads;
    base_.key_heads = op.heads.key_count();
    base_.scale = op.scale;
    const int group = std::min(op.heads.group_size, op.heads.count);
    base_.head_runs = divide_up(group, Params::kWarpColumns);
    base_.unit_heads = divide_up(group, base_.head_runs);

    const int64_t columns = int64_t{op.output.rows} * op.heads.count;
    partial_columns_ = std::min<int64_t>(kPartialColumns, columns * parts_for(context_of(op.paging)));
    device.reserve_scratch((partial_columns_ * (op.heads.width + 1) + op.output.rows) * sizeof(float));
  }

  void operator()(const AttendGrouped& op, const Extent& extent) const {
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
  static int parts_for(int longest) { return std::clamp(divide_up(longest, Params::kLeastPartKeys), 1, kMostParts); }

  void launch(Params p, bool bands, int longest) const {
    const KernelChoice& choice = bands ? for_bands_ : for_rows_;
    p.unit_rows = bands ? std::min(Params::kMostUnitRows, Params::kWarps * Params::kWarpColumns / p.unit_heads) : 1;
    const int units = divide_up(p.row_count, p.unit_rows), runs = p.key_heads * p.head_runs;
    p.cut_units = bands ? units : std::min(units, kMostCutRows);
    p.cut_rows = std::min(p.row_count, p.cut_units * p.unit_rows);
    const int to_fill = choice.plan.blocks_per_multiprocessor * device_.target().multiprocessors / (units * runs);
    const int for_length = bands ? 1 : divide_up(longest, kLongPartKeys);
    const int room = partial_columns_ / (p.cut_rows * p.heads.count);
    p.most_parts = std::max(1, std::min({std::max(to_fill, for_length), parts_for(longest), room}));
    if (p.most_parts == 1) p.cut_units = 0;
    p.partial_means = reinterpret_cast<float*>(device_.scratch());
    p.partial_log_sums = p.partial_means + partial_columns_ * p.heads.width;
    p.row_parts = reinterpret_cast<int32_t*>(p.partial_log_sums + partial_columns_);

    Context& context = device_.context();
    context.launch(choice.kernels[0], Grid(units + p.cut_units * (p.most_parts - 1), runs), Params::kThreads,
                   choice.plan.shared_bytes, p);
    if (p.cut_units == 0) return;
    const int row_blocks = divide_up(p.heads.count * p.heads.width, 4 * Params::kThreads);
    context.launch(merge_, Grid(p.cut_rows, row_blocks), Params::kThreads, 0, p);
  }

  Device& device_;
  KernelChoice for_rows_, for_bands_;
  Function merge_;
  Params base_{};
  int partial_columns_;
};

StoreGroupedParams params_of(const StoreGrouped& op) {
  const HeadGroups& heads = op.heads;
  StoreGroupedParams params{};
  params.rows = op.rows.as<Row>();
  params.rotation = op.rotation.as<float>();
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
  params.rotary = op.rotation.width;
  params.heads = heads.count;
  params.key_heads = heads.key_count();
  params.by_halves = op.pairing == Pairing::kHalves;
  return params;
}

}  // namespace

RowKernel<StoreGrouped> prepare(Device& device, const StoreGrouped& op) {
  require_head_width(op.heads.width);
  return
      [&device, function = device.context().function("store_grouped")](const StoreGrouped& op, const Extent& extent) {
        const StoreGroupedParams params = params_of(op);
        const Grid grid(extent.rows, divide_up(params.heads + 2 * params.key_heads, StoreGroupedParams::kWarps));
        device.context().launch(function, grid, StoreGroupedParams::kThreads, 0, params);
      };
}

RowKernel<AttendGrouped> prepare(Device& device, const AttendGrouped& op) {
  require_head_width(op.heads.width);
  return GroupedAttention(device, op);
}

}  // namespace octavo::cuda
