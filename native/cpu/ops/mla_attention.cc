// A task is one row with all its heads or, where rows are few, one KV split of a row.
#include "native/cpu/ops/attention_plan.h"

namespace octavo::cpu {
namespace {

class MlaKernel {
 public:
  MlaKernel(Device& device, const MlaAttention& op)
      : device_(device),
        op_(op),
        heads_(op.heads),
        kv_lora_rank_(op.kv_lora_rank),
        selected_(selection_of(op)),
        list_floats_(op.selection ? round_to_cache_lines(selected_.max_keys()) : 0),
        split_kv_(device, heads_, op.cache.width, kv_lora_rank_, list_floats_) {}

  void operator()(const Extent& extent) const {
    const int keys = std::min(extent.longest, selected_.max_keys());
    const auto merge = [&](int row, const PartialAttention& first, int splits) {
      split_kv_.merge(op_.paging.rows.as<Row>()[row], first, splits, heads_, op_.output.row<float>(row));
    };
    split_kv_.run(extent.rows, keys, [&](auto... arguments) { attend_split(arguments...); }, merge);
  }

 private:
  void attend_split(int index, int split, int splits, float* workspace, const PartialAttention& result) const {
    const Row& row = op_.paging.rows.as<Row>()[index];
    if (row.position < 0) return;
    const bool sparse = row.position >= selected_.max_keys();
    const int count = sparse ? selected_.keys_at(row.position) : row.position + 1;
    const int first = split_start(count, split, splits), end = split_start(count, split + 1, splits);
    const PageTable table = page_table_of(op_.paging);
    int32_t* slots = sparse ? reinterpret_cast<int32_t*>(workspace) : nullptr;
    for (int key = first; sparse && key < end; key++)
      slots[key] = selected_.slot(op_.selection->row<int32_t>(index), table, row.sequence, row.position, key);
    const KeyList keys{op_.cache.as<uint16_t>(), op_.cache.width, table, row.sequence, slots, key_format(op_.cache)};
    float* queries = workspace + list_floats_;
    concat_queries(op_, op_, index, queries);
    const auto attend = OCTAVO_FOR_ISA(device_.isa(), attend_keys);
    attend(queries, heads_, kv_lora_rank_, keys, first, end, queries + heads_ * keys.width, result);
  }

  Device& device_;
  MlaAttention op_;
  int heads_, kv_lora_rank_;
  Selection selected_;
  size_t list_floats_;
  SplitKv split_kv_;
};

}  // namespace

Kernel prepare(Device& device, const MlaAttention& op) {
  require_whole_vectors("the latent", op.kv_lora_rank);
  require_whole_vectors("a key", op.cache.width);
  return MlaKernel(device, op);
}

}  // namespace octavo::cpu
