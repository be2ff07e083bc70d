#include "programs.h"

#define DEFINE_KERNEL(name, expression)                             \
  extern "C" __global__ void run_##name(u64* words) {               \
    u64* own = words + 3 * (blockIdx.x * blockDim.x + threadIdx.x); \
    own[0] = name(own[0], own[1], own[2]);                          \
  }
FOR_EACH_PROGRAM(DEFINE_KERNEL)
