#include "kernels/fp8.h"
#include "kernels/int16_keys.h"
#include "native/cpu/ops/attention_plan.h"

namespace octavo::cpu {
namespace {

constexpr int kRowsPerTask = 8;

void store_key(Isa isa, const float* key, const Buffer& cache, int slot) {
  if (slot < 0) return;
  if (is_fp8(cache)) return pack_fp8(key, {cache.width}, cache.as<uint8_t>(), slot);
  if (cache.format == Format::kI16) return pack_int16_key(key, cache.width, cache.row<int16_t>(slot));
  OCTAVO_FOR_ISA(isa, narrow_key)(key, cache.width, cache.row<uint16_t>(slot));
}

// Of a row that ends its pool. `workspace` has room for a key and its gates for each of the pool's tokens.
void store_pool(const MlaStoreKv& op, Isa isa, const PoolInputs& inputs, int index, int slot, float* workspace) {
  const auto& [input, weight, bias, rope_style, cache, pool] = *op.index;
  const Row& row = inputs.rows[index];
  const int width = inputs.width;
  float *keys = workspace, *logits = workspace + inputs.size * width;
  for (int place = 0; place < inputs.size; place++) {
    const int back = inputs.size - 1 - place;
    const auto [key, gates] = inputs.continues(index, -back) ? inputs.in_row(index - back)
                                                             : inputs.in_ring(row.sequence, row.position - back);
    OCTAVO_FOR_ISA(isa, normalize_layer)
    (key, weight.as<float>(), bias.as<float>(), width, kIndexNormEpsilon, keys + place * width);
    std::transform(gates, gates + width, pool->ape.row<float>(place), logits + place * width, std::plus());
  }
  OCTAVO_FOR_ISA(isa, pool_keys)(keys, logits, inputs.size, width);
  store_key(isa, keys, cache, slot < 0 ? slot : slot / inputs.size);
  const Row moved = pool->gathered ? pool->gathered->rows.as<Row>()[index] : padding_row();
  if (moved.position >= 0) store_key(isa, keys, pool->gathered->cache, moved.slot / inputs.size);
}

void keep_recent(const PoolInputs& inputs) {
  for (int index = 0; index < inputs.row_count; index++) {
    const Row& row = inputs.rows[index];
    if (row.position < 0 || inputs.continues(index, inputs.kept_rows())) continue;
    const auto [key, gates] = inputs.in_row(index);
    std::copy_n(gates, inputs.width, std::copy_n(key, inputs.width, inputs.recent_at(row.sequence, row.position)));
  }
}

void store_row(const MlaStoreKv& op, Isa isa, int rows, int index, float* key) {
  const Row& row = op.rows.as<Row>()[index];
  if (row.position < 0) {
    if (op.query) std::fill_n(op.query->output.row<float>(index), op.query->output.width, 0.0f);
    return;
  }
  const auto rms = OCTAVO_FOR_ISA(isa, normalize_rms);
  const auto layer_norm = OCTAVO_FOR_ISA(isa, normalize_layer);
  const int slot = key_shard_of(op.shards).own_slot(row.slot);
  const int kv_lora_rank = op.weight.width, rope_dim = op.cos_sin.width;
  const float* cos_sin = op.cos_sin.row<float>(index);

  rms(op.input.row<float>(index), op.weight.as<float>(), kv_lora_rank, op.epsilon, key);
  std::copy_n(op.input.row<float>(index) + kv_lora_rank, rope_dim, key + kv_lora_rank);
  apply_rope(key + kv_lora_rank, cos_sin, rope_dim, false);
  store_key(isa, key, op.cache, slot);

  if (op.query) {
    const MlaStoreKv::Query& query = *op.query;
    rms(query.input.row<float>(index), query.weight.as<float>(), query.input.width, op.epsilon,
        query.output.row<float>(index));
  }
  if (op.index && op.index->pool) {
    const PoolInputs inputs = pool_inputs_of(op, rows);
    if ((row.position + 1) % inputs.size == 0) store_pool(op, isa, inputs, index, slot, key);
  } else if (op.index) {
    const MlaStoreKv::Index& its = *op.index;
    layer_norm(its.input.row<float>(index), its.weight.as<float>(), its.bias.as<float>(), its.input.width,
               kIndexNormEpsilon, key);
    apply_rope(key, cos_sin, rope_dim, its.rope_style == RopeStyle::kNeox);
    store_key(isa, key, its.cache, slot);
  }
}

}  // namespace

Kernel prepare(Device& device, const MlaStoreKv& op) {
  require_whole_vectors("the latent", op.weight.width);
  require_whole_vectors("a key", op.cache.width);
  const int index_width = op.index ? op.index->cache.width : 0;
  require_whole_vectors("an index key", index_width);
  const int pool_size = op.index && op.index->pool ? op.index->pool->pool_size : 0;
  const size_t key_floats = std::max(op.cache.width, std::max(2 * pool_size, 1) * index_width);
  device.reserve_scratch(device.pool().size() * key_floats * sizeof(float));

  return [&device, op, key_floats, pool_size](const Extent& extent) {
    device.pool().for_each(extent.rows, kRowsPerTask, [&](int row, int thread) {
      store_row(op, device.isa(), extent.rows, row, reinterpret_cast<float*>(device.scratch()) + thread * key_floats);
    });
    if (pool_size > 0) keep_recent(pool_inputs_of(op, extent.rows));
  };
}

}  // namespace octavo::cpu
