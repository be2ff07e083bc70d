// A unit is one row with the query heads of one key head. A task is a unit or, where those are few, a part of its keys.
#include "native/cpu/ops/attention_plan.h"

namespace octavo::cpu {
namespace {

class GqaKernel {
 public:
  GqaKernel(Device& device, const GqaAttention& op)
      : device_(device),
        op_(op),
        width_(op.heads.width),
        most_heads_(std::min(op.heads.group_size, op.heads.count)),
        thread_floats_(most_heads_ * width_ + tile_workspace(most_heads_, width_)),
        partial_floats_(in_lines(most_heads_ * (width_ + 2))) {
    const int threads = device.pool().size();
    // Rounding the parts up can nearly double the tasks.
    device.reserve_scratch((threads * thread_floats_ + 2 * enough_tasks(threads) * partial_floats_) * sizeof(float));
  }

  void operator()(const Extent& extent) const {
    const int items = extent.rows * op_.heads.key_count();
    run_split_kv(
        device_.pool(), items, extent.longest,
        [&](int item, int split, int splits, int thread, int result) {
          attend_split(locate(item), split, splits, thread, partial(result));
        },
        [&](int item, int first, int splits) { merge(locate(item), partial(first), splits); });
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

  float* workspace(int thread) const { return reinterpret_cast<float*>(device_.scratch()) + thread * thread_floats_; }

  PartialAttention partial(int index) const {
    float* sums = workspace(device_.pool().size()) + index * partial_floats_;
    return {sums, sums + most_heads_ * width_, sums + most_heads_ * (width_ + 1)};
  }

  void attend_split(const WorkItem& item, int split, int splits, int thread, const PartialAttention& result) const {
    const int count = item.row.position + 1;
    if (count == 0) return;
    float* queries = workspace(thread);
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
           queries + most_heads_ * width_, result);
  }

  void merge(const WorkItem& item, const PartialAttention& first, int splits) const {
    float* output = op_.output.row<float>(item.index) + item.first_head * width_;
    if (item.row.position < 0) {
      std::fill_n(output, item.heads * width_, 0.0f);
    } else {
      OCTAVO_FOR_ISA(device_.isa(), merge_attention)(first, splits, partial_floats_, item.heads, width_, output);
    }
  }

  Device& device_;
  GqaAttention op_;
  int width_, most_heads_;
  size_t thread_floats_, partial_floats_;
};

}  // namespace

Kernel prepare(Device& device, const GqaAttention& op) {
  require_whole_vectors("a head", op.heads.width);
  return GqaKernel(device, op);
}

}  // namespace octavo::cpu
