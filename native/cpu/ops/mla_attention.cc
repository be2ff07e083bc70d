// A task is one row with all its heads or, where rows are few, a part of one row's keys.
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
        thread_floats_(heads_ * op.cache.width + tile_workspace(heads_, op.cache.width)),
        partial_floats_(in_lines(heads_ * (kv_lora_rank_ + 2))) {
    const int threads = device.pool().size();
    // Rounding the parts up can nearly double the tasks.
    device.reserve_scratch((threads * thread_floats_ + 2 * enough_tasks(threads) * partial_floats_) * sizeof(float));
  }

  void operator()(const Extent& extent) const {
    const int keys = op_.selection ? std::min(extent.longest, op_.selection->width) : extent.longest;
    run_split_kv(
        device_.pool(), extent.rows, keys,
        [&](int row, int split, int splits, int thread, int result) {
          attend_split(row, split, splits, thread, partial(result));
        },
        [&](int row, int first, int splits) { merge(row, partial(first), splits); });
  }

 private:
  float* workspace(int thread) const { return reinterpret_cast<float*>(device_.scratch()) + thread * thread_floats_; }

  PartialAttention partial(int index) const {
    float* sums = workspace(device_.pool().size()) + index * partial_floats_;
    return {sums, sums + heads_ * kv_lora_rank_, sums + heads_ * (kv_lora_rank_ + 1)};
  }

  void join_queries(int row, float* queries) const {
    const int rope_dim = op_.cos_sin.width;
    const auto scaled = [scale = op_.scale](float value) { return value * scale; };
    for (int head = 0; head < heads_; head++, queries += op_.cache.width) {
      const float* absorbed = op_.q_absorbed.row<float>(row) + head * kv_lora_rank_;
      const float* unturned = op_.q_rope.row<float>(row) + head * rope_dim;
      std::transform(absorbed, absorbed + kv_lora_rank_, queries, scaled);
      std::transform(unturned, unturned + rope_dim, queries + kv_lora_rank_, scaled);
      apply_rope(queries + kv_lora_rank_, op_.cos_sin.row<float>(row), rope_dim, false);
    }
  }

  void attend_split(int index, int split, int splits, int thread, const PartialAttention& result) const {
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
    attend(queries, heads_, kv_lora_rank_, keys, split_start(count, split, splits),
           split_start(count, split + 1, splits), queries + heads_ * keys.width, result);
  }

  void merge(int row, const PartialAttention& first, int splits) const {
    float* output = op_.output.row<float>(row);
    if (op_.paging.rows.as<Row>()[row].position < 0) {
      std::fill_n(output, op_.output.width, 0.0f);
    } else {
      OCTAVO_FOR_ISA(device_.isa(), merge_attention)(first, splits, partial_floats_, heads_, kv_lora_rank_, output);
    }
  }

  Device& device_;
  MlaAttention op_;
  int heads_, kv_lora_rank_;
  size_t thread_floats_, partial_floats_;
};

}  // namespace

Kernel prepare(Device& device, const MlaAttention& op) {
  require_whole_vectors("the latent", op.kv_lora_rank);
  require_whole_vectors("a key", op.cache.width);
  return MlaKernel(device, op);
}

}  // namespace octavo::cpu
