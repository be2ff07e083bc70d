#pragma once

#include "kernels/quant/types.h"

namespace octavo {

// Decodes `count` values, which are whole blocks in GGUF's layout, in the plainest way. `blocks` need not be aligned.
void dequantize(TensorType type, const uint8_t* blocks, size_t count, float* values);

}  // namespace octavo
