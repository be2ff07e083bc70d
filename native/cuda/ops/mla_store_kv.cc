#include "native/cuda/ops/attention_widths.h"

namespace octavo::cuda {
namespace {

MlaStoreParams params_of(const MlaStoreKv& op, int rows) {
  MlaStoreParams params{};
  params.rows = op.rows.as<Row>();
  params.cos_sin = floats_or_null(op.cos_sin);
  params.epsilon = op.epsilon;
  params.input = op.input.as<float>();
  params.weight = op.weight.as<float>();
  params.cache = op.cache.as<uint8_t>();
  params.fp8 = is_fp8(op.cache);
  params.shard = key_shard_of(op.shards);
  if (op.query) {
    params.query_input = op.query->input.as<float>();
    params.query_weight = op.query->weight.as<float>();
    params.query_output = op.query->output.as<uint8_t>();
    params.query_width = op.query->input.width;
  }
  if (op.index) {
    params.index_input = op.index->input.as<float>();
    params.index_weight = op.index->weight.as<float>();
    params.index_bias = op.index->bias.as<float>();
    params.index_cache = op.index->cache.as<uint8_t>();
    params.index_fp8 = is_fp8(op.index->cache);
    params.index_epsilon = kIndexNormEpsilon;
    params.index_is_neox = op.index->rope_style == RopeStyle::kNeox;
  }
  if (op.index && op.index->pool) {
    const MlaStoreKv::Index::Pool& pool = *op.index->pool;
    params.pool = pool_inputs_of(op, rows);
    params.ape = pool.ape.as<float>();
    params.gathered_rows = pool.gathered ? pool.gathered->rows.as<Row>() : nullptr;
    params.gathered_cache = pool.gathered ? pool.gathered->cache.as<uint8_t>() : nullptr;
  }
  return params;
}

}  // namespace

RowKernel<MlaStoreKv> prepare(Device& device, const MlaStoreKv& op) {
  require_width("the latent", op.weight.width, kKvLoraRank);
  const char* kernel = require_rope_width(op.cos_sin) ? "mla_store_kv" : "mla_store_kv_nope";
  if (op.index) require_width("an index key", op.index->cache.width, kIndexWidth);
  return [&device, function = device.context().function(kernel)](const MlaStoreKv& op, const Extent& extent) {
    MlaStoreParams params = params_of(op, extent.rows);
    const Grid grid = device.prefetcher().with_spare_blocks(Grid(extent.rows, op.query ? 2 : 1), 4,
                                                            Prefetcher::kStoreKv, params.prefetch);
    device.context().launch(function, grid, MlaStoreParams::kThreads, 0, params);
  };
}

}  // namespace octavo::cuda
