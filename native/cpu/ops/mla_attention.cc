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
        split_kv_(device, heads_, op.cache.width, kv_lora_rank_) {}

  void operator()(const Extent& extent) const {
    const int keys = op_.selection ? std::min(extent.longest, op_.selection->width) : extent.longest;
    const auto merge = [&](int row, const PartialAttention& first, int splits) {
      split_kv_.merge(op_.paging.rows.as<Row>()[row], first, splits, heads_, op_.output.row<float>(row));
    };
    split_kv_.run(extent.rows, keys, [&](auto... arguments) { attend_split(arguments...); }, merge);
  }

 private:
  void attend_split(int index, int split, int splits, float* queries, const PartialAttention& result) const {
    const Row& row = op_.paging.rows.as<Row>()[index];
    if (row.position < 0) return;
    const bool sparse = op_.selection && row.position >= op_.selection->width;
    const int count = sparse ? op_.selection->width : row.position + 1;
    const KeyList keys{op_.cache.as<uint16_t>(),
                       op_.cache.width,
                       page_table_of(op_.paging),
                       row.sequence,
                       sparse ? op_.selection->row<int32_t>(index) : nullptr,
                       key_format(op_.cache)};
    concat_queries(op_, op_, index, queries);
    const auto attend = OCTAVO_FOR_ISA(device_.isa(), attend_keys);
    attend(queries, heads_, kv_lora_rank_, keys, split_start(count, split, splits),
           split_start(count, split + 1, splits), queries + heads_ * keys.width, result);
  }

  Device& device_;
  MlaAttention op_;
  int heads_, kv_lora_rank_;
  SplitKv split_kv_;
};

}  // namespace

Kernel prepare(Device& device, const MlaAttention& op) {
  require_whole_vectors("the latent", op.kv_lora_rank);
  require_whole_vectors("a key", op.cache.width);
  return MlaKernel(device, op);
}

}  // namespace octavo::cpu
