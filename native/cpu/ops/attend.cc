// A task is one row with all its heads or, where rows are few, a part of one row's keys.
#include "native/cpu/ops/attention_plan.h"

namespace octavo::cpu {
namespace {

class Attention {
 public:
  Attention(Device& device, const Attend& op)
      : device_(device),
        op_(op),
        heads_(op.heads),
        latent_(op.latent),
        thread_floats_(heads_ * op.cache.width + tile_workspace(heads_, op.cache.width)),
        partial_floats_(in_lines(heads_ * (latent_ + 2))) {
    const int threads = device.pool().size();
    // Rounding the parts up can nearly double the tasks.
    device.reserve_scratch((threads * thread_floats_ + 2 * enough_tasks(threads) * partial_floats_) * sizeof(float));
  }

  void operator()(const Extent& extent) const {
    const int keys = op_.selection ? std::min(extent.longest, op_.selection->width) : extent.longest;
    run_in_parts(
        device_.pool(), extent.rows, keys,
        [&](int row, int part, int parts, int thread, int result) {
          attend_part(row, part, parts, thread, partial(result));
        },
        [&](int row, int first, int parts) { merge(row, partial(first), parts); });
  }

 private:
  float* workspace(int thread) const { return reinterpret_cast<float*>(device_.scratch()) + thread * thread_floats_; }

  PartialAttention partial(int index) const {
    float* sums = workspace(device_.pool().size()) + index * partial_floats_;
    return {sums, sums + heads_ * latent_, sums + heads_ * (latent_ + 1)};
  }

  void join_queries(int row, float* queries) const {
    const int rotary = op_.rotation.width;
    const auto scaled = [scale = op_.scale](float value) { return value * scale; };
    for (int head = 0; head < heads_; head++, queries += op_.cache.width) {
      const float* plain = op_.latent_queries.row<float>(row) + head * latent_;
      const float* unturned = op_.rotary_queries.row<float>(row) + head * rotary;
      std::transform(plain, plain + latent_, queries, scaled);
      std::transform(unturned, unturned + rotary, queries + latent_, scaled);
      turn(queries + latent_, op_.rotation.row<float>(row), rotary, false);
    }
  }

  void attend_part(int index, int part, int parts, int thread, const PartialAttention& result) const {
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
    float* queries = workspace(thread);
    join_queries(index, queries);
    const auto attend = OCTAVO_FOR_ISA(device_.isa(), attend_keys);
    attend(queries, heads_, latent_, keys, part_start(count, part, parts), part_start(count, part + 1, parts),
           queries + heads_ * keys.width, result);
  }

  void merge(int row, const PartialAttention& first, int parts) const {
    float* output = op_.output.row<float>(row);
    if (op_.paging.rows.as<Row>()[row].position < 0) {
      std::fill_n(output, op_.output.width, 0.0f);
    } else {
      OCTAVO_FOR_ISA(device_.isa(), merge_attention)(first, parts, partial_floats_, heads_, latent_, output);
    }
  }

  Device& device_;
  Attend op_;
  int heads_, latent_;
  size_t thread_floats_, partial_floats_;
};

}  // namespace

Kernel prepare(Device& device, const Attend& op) {
  require_whole_vectors("the latent", op.latent);
  require_whole_vectors("a key", op.cache.width);
  return Attention(device, op);
}

}  // namespace octavo::cpu
