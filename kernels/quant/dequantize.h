#pragma once

#include "kernels/quant/types.h"

namespace octavo {

// Decodes `count` values, which are whole blocks in GGUF's layout, one at a time: the reference. `blocks` need not be
// aligned.
void dequantize(TensorType type, const uint8_t* blocks, size_t count, float* values);

}  // namespace octavo
