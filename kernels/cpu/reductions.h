// The vector loops of all_reduce_rms_norm and sample.
#pragma once

#include "kernels/cpu/isa.h"

namespace octavo::cpu {

// total = (base +) (rows[0] + rows[1] + ...), added in that order. `base` may be null or `total`; `width` is a
// multiple of 32.
OCTAVO_PER_ISA(void add_rows(float* total, const float* base, const float* const* rows, int count, int width))

// output = input / sqrt(mean(input^2) + epsilon) * weight. `width` is a multiple of 32.
OCTAVO_PER_ISA(void normalize_row(float* output, const float* input, const float* weight, float epsilon, int width))

OCTAVO_PER_ISA(float highest(const float* values, int count))

// The sum of exp(value - shift), or NaN if any value is not finite.
OCTAVO_PER_ISA(float exp_sum(const float* values, int count, float shift))

}  // namespace octavo::cpu
