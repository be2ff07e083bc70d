#include "native/cpu/ops/attention_plan.h"

namespace octavo::cpu {
namespace {

constexpr int kRowsPerTask = 8;

void add_bias(const float* input, const Buffer* bias, int head, int width, float* output) {
  if (bias) {
    std::transform(input, input + width, bias->as<float>() + head * width, output, std::plus());
  } else {
    std::copy_n(input, width, output);
  }
}

void store_row(const GqaStoreKv& op, Isa isa, int index, float* pair) {
  const Row& row = op.rows.as<Row>()[index];
  if (row.position < 0) return;
  const HeadGroups& heads = op.heads;
  const auto& biases = op.biases;
  const auto& norms = op.norms;
  const int width = heads.width;
  const auto norm_and_rope = [&](float* values, const Buffer* weight) {
    if (weight) OCTAVO_FOR_ISA(isa, normalize_rms)(values, weight->as<float>(), width, op.norms->epsilon, values);
    apply_rope(values, op.cos_sin.row<float>(index), op.cos_sin.width, op.rope_style == RopeStyle::kNeox);
  };

  for (int head = 0; head < heads.count; head++) {
    float* query = op.output.row<float>(index) + head * width;
    add_bias(op.queries.row<float>(index) + head * width, biases ? &biases->query : nullptr, heads.first + head, width,
             query);
    norm_and_rope(query, norms ? &norms->query : nullptr);
  }
  for (int head = 0; head < heads.key_count(); head++) {
    const int in_model = heads.first_key() + head;
    add_bias(op.keys.row<float>(index) + head * width, biases ? &biases->key : nullptr, in_model, width, pair);
    add_bias(op.values.row<float>(index) + head * width, biases ? &biases->value : nullptr, in_model, width,
             pair + width);
    norm_and_rope(pair, norms ? &norms->key : nullptr);
    OCTAVO_FOR_ISA(isa, narrow_key)(pair, 2 * width, op.cache.row<uint16_t>(row.slot) + 2 * head * width);
  }
}

}  // namespace

Kernel prepare(Device& device, const GqaStoreKv& op) {
  require_whole_vectors("a head", op.heads.width);
  const size_t pair_floats = 2 * op.heads.width;
  device.reserve_scratch(device.pool().size() * pair_floats * sizeof(float));

  return [&device, op, pair_floats](const Extent& extent) {
    device.pool().for_each(extent.rows, kRowsPerTask, [&](int row, int thread) {
      store_row(op, device.isa(), row, reinterpret_cast<float*>(device.scratch()) + thread * pair_floats);
    });
  };
}

}  // namespace octavo::cpu
