#include <cmath>

#include "kernels/quant/dequantize.h"
#include "kernels/quant/half.h"
#include "native/napi/exports.h"

namespace octavo::napi {
namespace {

Napi::Value dequantize_blocks(Call call) {
  const TypeInfo* type = find_type(to_integer(call[0], "type"));
  if (!type) throw std::runtime_error("that tensor type is not served");
  const auto blocks = to_bytes(call[1], napi_uint8_array, "blocks");
  if (blocks.size() % type->block_bytes != 0) throw std::runtime_error("blocks should be whole blocks");
  auto values = Napi::Float32Array::New(call.Env(), blocks.size() / type->block_bytes * type->block_size);
  dequantize(type->type, blocks.data(), values.ElementLength(), values.Data());
  return values;
}

Napi::Value to_halves(Call call) {
  const auto values = to_span<const float>(call[0], napi_float32_array, "values");
  auto bytes = Napi::Uint8Array::New(call.Env(), 2 * values.size());
  auto* halves = reinterpret_cast<uint16_t*>(bytes.Data());
  for (size_t i = 0; i < values.size(); i++) {
    halves[i] = float_to_half(values[i]);
    if (!std::isfinite(half_to_float(halves[i]))) {
      throw std::runtime_error(std::to_string(values[i]) + " does not fit float16");
    }
  }
  return bytes;
}

}  // namespace

void export_formats(Napi::Object exports) {
  export_function(exports, "dequantize", dequantize_blocks);
  export_function(exports, "toHalves", to_halves);
}

}  // namespace octavo::napi
