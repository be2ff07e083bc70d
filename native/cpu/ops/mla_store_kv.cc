#include "kernels/fp8.h"
#include "kernels/int16_keys.h"
#include "native/cpu/ops/attention_plan.h"

namespace octavo::cpu {
namespace {

constexpr int kRowsPerTask = 8;

void store_row(const MlaStoreKv& op, Isa isa, int index, float* key) {
  const Row& row = op.rows.as<Row>()[index];
  if (row.position < 0) {
    if (op.query) std::fill_n(op.query->output.row<float>(index), op.query->output.width, 0.0f);
    return;
  }
  const auto rms = OCTAVO_FOR_ISA(isa, normalize_rms);
  const auto layer_norm = OCTAVO_FOR_ISA(isa, normalize_layer);
  const int slot = key_shard_of(op.shards).own_slot(row.slot);
  const auto store_in = [&](const Buffer& cache) {
    if (slot < 0) return;
    if (is_fp8(cache)) return pack_fp8(key, {cache.width}, cache.as<uint8_t>(), slot);
    if (cache.format == Format::kI16) return pack_int16_key(key, cache.width, cache.row<int16_t>(slot));
    OCTAVO_FOR_ISA(isa, narrow_key)(key, cache.width, cache.row<uint16_t>(slot));
  };
  const int kv_lora_rank = op.weight.width, rope_dim = op.cos_sin.width;
  const float* cos_sin = op.cos_sin.row<float>(index);

  rms(op.input.row<float>(index), op.weight.as<float>(), kv_lora_rank, op.epsilon, key);
  std::copy_n(op.input.row<float>(index) + kv_lora_rank, rope_dim, key + kv_lora_rank);
  apply_rope(key + kv_lora_rank, cos_sin, rope_dim, false);
  store_in(op.cache);

  if (op.query) {
    const MlaStoreKv::Query& query = *op.query;
    rms(query.input.row<float>(index), query.weight.as<float>(), query.input.width, op.epsilon,
        query.output.row<float>(index));
  }
  if (op.index) {
    const MlaStoreKv::Index& its = *op.index;
    layer_norm(its.input.row<float>(index), its.weight.as<float>(), its.bias.as<float>(), its.input.width,
               kIndexNormEpsilon, key);
    apply_rope(key, cos_sin, rope_dim, its.rope_style == RopeStyle::kNeox);
    store_in(its.cache);
  }
}

}  // namespace

Kernel prepare(Device& device, const MlaStoreKv& op) {
  require_whole_vectors("the latent", op.weight.width);
  require_whole_vectors("a key", op.cache.width);
  const int index_width = op.index ? op.index->cache.width : 0;
  require_whole_vectors("an index key", index_width);
  const size_t key_floats = std::max(op.cache.width, index_width);
  device.reserve_scratch(device.pool().size() * key_floats * sizeof(float));

  return [&device, op, key_floats](const Extent& extent) {
    device.pool().for_each(extent.rows, kRowsPerTask, [&](int row, int thread) {
      store_row(op, device.isa(), row, reinterpret_cast<float*>(device.scratch()) + thread * key_floats);
    });
  };
}

}  // namespace octavo::cpu
