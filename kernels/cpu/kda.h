// The CPU's KDA kernels, for one head. `dim` is a multiple of 32, and kernels/kda.h has the layout of S.
#pragma once

#include "kernels/cpu/isa.h"

namespace octavo::cpu {

// One position's inputs to the delta rule, each `dim` wide, and then where its output goes.
enum KdaLine { kQueryLine, kKeyLine, kValueLine, kDecayLine, kDecayedKeyLine, kOutputLine, kKdaLines };

// output = silu(sum over taps of weights[tap] * inputs[tap]), where a null input is zeros. Unless `length` is 0, it is
// then scaled to that length, with `epsilon` under the root.
OCTAVO_PER_ISA(void kda_convolve(const float* const* inputs, const float* weights, int taps, int dim, float length,
                                 float epsilon, float* output))

// Fills a position's decay, exp(bound * sigmoid(-rate * (forget + bias))), and its product with the key.
OCTAVO_PER_ISA(void kda_decay(const float* forget, const float* bias, float rate, float bound, int dim, float* lines))

// Takes `count` positions into S. `lines` is [count, kKdaLines, dim].
OCTAVO_PER_ISA(void kda_advance(float* state, float* lines, const float* betas, int count, int dim))

// values *= sigmoid(gate).
OCTAVO_PER_ISA(void kda_gate(float* values, const float* gate, int dim))

}  // namespace octavo::cpu
