// A work item is one row with the query heads of one KV head. A task is an item or, if those are few, a KV split.
#include "native/cpu/ops/attention_plan.h"

namespace octavo::cpu {
namespace {

class GqaKernel {
 public:
  GqaKernel(Device& device, const GqaAttention& op)
      : device_(device),
        op_(op),
        width_(op.heads.width),
        max_heads_(std::min(op.heads.group_size, op.heads.count)),
        split_kv_(device, max_heads_, width_, width_) {}

  void operator()(const Extent& extent) const {
    const auto attend = [&](int item, auto... rest) { attend_split(locate(item), rest...); };
    const auto merge = [&](int index, const PartialAttention& first, int splits) {
      const WorkItem item = locate(index);
      split_kv_.merge(item.row, first, splits, item.heads,
                      op_.output.row<float>(item.index) + item.first_head * width_);
    };
    split_kv_.run(extent.rows * op_.heads.key_count(), extent.longest, attend, merge);
  }

 private:
  struct WorkItem {
    int index, key_head, first_head, heads;
    Row row;
  };

  WorkItem locate(int item) const {
    const int index = item / op_.heads.key_count(), key_head = item % op_.heads.key_count();
    const int first_head = op_.heads.start_of(key_head);
    return {index, key_head, first_head, op_.heads.start_of(key_head + 1) - first_head,
            op_.paging.rows.as<Row>()[index]};
  }

  void attend_split(const WorkItem& item, int split, int splits, float* queries, const PartialAttention& result) const {
    const int count = item.row.position + 1;
    if (count == 0) return;
    const float* unscaled = op_.queries.row<float>(item.index) + item.first_head * width_;
    std::transform(unscaled, unscaled + item.heads * width_, queries, [&](float value) { return value * op_.scale; });
    const KeyList keys{.cache = op_.cache.as<uint16_t>() + 2 * item.key_head * width_,
                       .width = width_,
                       .table = page_table_of(op_.paging),
                       .sequence = item.row.sequence,
                       .slots = nullptr,
                       .stride = op_.cache.width,
                       .values_at = width_};
    const auto attend = OCTAVO_FOR_ISA(device_.isa(), attend_keys);
    attend(queries, item.heads, width_, keys, split_start(count, split, splits), split_start(count, split + 1, splits),
           queries + max_heads_ * width_, result);
  }

  Device& device_;
  GqaAttention op_;
  int width_, max_heads_;
  SplitKv split_kv_;
};

}  // namespace

Kernel prepare(Device& device, const GqaAttention& op) {
  require_whole_vectors("a head", op.heads.width);
  return GqaKernel(device, op);
}

}  // namespace octavo::cpu
