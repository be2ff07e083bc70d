// The narrow floating-point formats, converted exactly and slowly.
#pragma once

#include "isa/isa.h"

namespace emulator {

// The bits of `value` in f16, bf16, e4m3 or e5m2. With `finite`, what is too large becomes the largest number.
u32 encode_small_float(double value, Type::Kind kind, Rounding rounding, bool finite);

float decode_eight_bit_float(u8 bits, Type::Kind kind);

}  // namespace emulator
