// What the online softmaxes share. They work in base 2, where the exponential is one instruction.
#pragma once

#include "kernels/cuda/ptx.cuh"

namespace octavo::cuda {

OCTAVO_DEVICE float minus_infinity() { return __uint_as_float(0xff800000u); }

OCTAVO_DEVICE float fast_exp2(float x) {
  float result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

}  // namespace octavo::cuda
