#include "native/cuda/ops/attention_widths.h"

namespace octavo::cuda {
namespace {

StoreKeysParams params_of(const StoreKeys& op) {
  StoreKeysParams params{};
  params.rows = op.rows.as<Row>();
  params.rotation = op.rotation.as<float>();
  params.epsilon = op.epsilon;
  params.input = op.input.as<float>();
  params.weight = op.weight.as<float>();
  params.cache = op.cache.as<uint8_t>();
  params.fp8 = is_fp8(op.cache);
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
    params.index_by_halves = op.index->pairing == Pairing::kHalves;
  }
  return params;
}

}  // namespace

RowKernel<StoreKeys> prepare(Device& device, const StoreKeys& op) {
  require_width("the latent", op.weight.width, kLatent);
  require_width("the rotary part", op.rotation.width, kRotary);
  if (op.index) require_width("an index key", op.index->cache.width, kIndexWidth);
  return [&device, function = device.context().function("store_keys")](const StoreKeys& op, const Extent& extent) {
    device.context().launch(function, Grid(extent.rows, op.query ? 2 : 1), StoreKeysParams::kThreads, 0, params_of(op));
  };
}

}  // namespace octavo::cuda
