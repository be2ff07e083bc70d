// A unit is one row with the query heads of one key head. A task is a unit or, where those are few, a part of its keys.
#include "native/cpu/ops/attention_plan.h"

namespace octavo::cpu {
namespace {

class GroupedAttention {
 public:
  GroupedAttention(Device& device, const AttendGrouped& op)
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
    const int units = extent.rows * op_.heads.key_count();
    run_in_parts(
        device_.pool(), units, extent.longest,
        [&](int unit, int part, int parts, int thread, int result) {
          attend_part(locate(unit), part, parts, thread, partial(result));
        },
        [&](int unit, int first, int parts) { merge(locate(unit), partial(first), parts); });
  }

 private:
  struct Unit {
    int index, key_head, first_head, heads;
    Row row;
  };

  Unit locate(int unit) const {
    const int index = unit / op_.heads.key_count(), key_head = unit % op_.heads.key_count();
    const int first_head = op_.heads.start_of(key_head);
    return {index, key_head, first_head, op_.heads.start_of(key_head + 1) - first_head,
            op_.paging.rows.as<Row>()[index]};
  }

  float* workspace(int thread) const { return reinterpret_cast<float*>(device_.scratch()) + thread * thread_floats_; }

  PartialAttention partial(int index) const {
    float* sums = workspace(device_.pool().size()) + index * partial_floats_;
    return {sums, sums + most_heads_ * width_, sums + most_heads_ * (width_ + 1)};
  }

  void attend_part(const Unit& unit, int part, int parts, int thread, const PartialAttention& result) const {
    const int count = unit.row.position + 1;
    if (count == 0) return;
    float* queries = workspace(thread);
    const float* unscaled = op_.queries.row<float>(unit.index) + unit.first_head * width_;
    std::transform(unscaled, unscaled + unit.heads * width_, queries, [&](float value) { return value * op_.scale; });
    const KeyList keys{.cache = op_.cache.as<uint16_t>() + 2 * unit.key_head * width_,
                       .width = width_,
                       .table = page_table_of(op_.paging),
                       .sequence = unit.row.sequence,
                       .slots = nullptr,
                       .stride = op_.cache.width,
                       .values_at = width_};
    const auto attend = OCTAVO_FOR_ISA(device_.isa(), attend_keys);
    attend(queries, unit.heads, width_, keys, part_start(count, part, parts), part_start(count, part + 1, parts),
           queries + most_heads_ * width_, result);
  }

  void merge(const Unit& unit, const PartialAttention& first, int parts) const {
    float* output = op_.output.row<float>(unit.index) + unit.first_head * width_;
    if (unit.row.position < 0) {
      std::fill_n(output, unit.heads * width_, 0.0f);
    } else {
      OCTAVO_FOR_ISA(device_.isa(), merge_attention)(first, parts, partial_floats_, unit.heads, width_, output);
    }
  }

  Device& device_;
  AttendGrouped op_;
  int width_, most_heads_;
  size_t thread_floats_, partial_floats_;
};

}  // namespace

Kernel prepare(Device& device, const AttendGrouped& op) {
  require_whole_vectors("a head", op.heads.width);
  return GroupedAttention(device, op);
}

}  // namespace octavo::cpu
