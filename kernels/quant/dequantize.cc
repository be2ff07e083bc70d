#include "kernels/quant/dequantize.h"

#include "kernels/quant/blocks.h"

namespace octavo {

void dequantize(TensorType type, const uint8_t* blocks, size_t count, float* values) {
  with_type(type, [&](auto tag) {
    constexpr TypeInfo kInfo = type_info(tag.value);
    Block<tag.value> block;
    static_assert(sizeof block == kInfo.block_bytes);
    for (size_t index = 0; index < count / kInfo.block_size; index++) {
      std::memcpy(&block, blocks + index * sizeof block, sizeof block);
      for (int i = 0; i < kInfo.block_size; i++) *values++ = quant::weight(block, i);
    }
  });
}

}  // namespace octavo
