// The vector loops of all_reduce_rms_norm, hyper_norm and sample.
#pragma once

#include "kernels/cpu/isa.h"

namespace octavo::cpu {

// total = (base +) (rows[0] + rows[1] + ...), added in that order. `base` may be null or `total`; `width` is a
// multiple of 32.
OCTAVO_PER_ISA(void add_rows(float* total, const float* base, const float* const* rows, int count, int width))

// output = input / sqrt(mean(input^2) + epsilon) * weight. `width` is a multiple of 32.
OCTAVO_PER_ISA(void normalize_row(float* output, const float* input, const float* weight, float epsilon, int width))

// streams[j] = mix[j] input + sum over i of mix[count + i count + j] streams[i], or `input` if `mix` is null. Gives the
// sum of their squares. `count` is at most 4.
OCTAVO_PER_ISA(float mix_streams(float* streams, const float* input, const float* mix, int count, int width))

// total = sum over i of weights[i] rows[i], where the rows lie end to end.
OCTAVO_PER_ISA(void weigh_rows(float* total, const float* rows, const float* weights, int count, int width))

OCTAVO_PER_ISA(float highest(const float* values, int count))

// The sum of exp(value - shift), or NaN if any value is not finite.
OCTAVO_PER_ISA(float exp_sum(const float* values, int count, float shift))

}  // namespace octavo::cpu
