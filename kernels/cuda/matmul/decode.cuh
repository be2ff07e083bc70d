// Dequantization in registers, for every type. Each matmul kernel is written once over this.
#pragma once

#include "kernels/cuda/matmul/formats/basic.h"
#include "kernels/cuda/matmul/formats/grids.h"
#include "kernels/cuda/matmul/formats/k_quants.h"
#include "kernels/cuda/matmul/formats/nonlinear.h"

namespace octavo::cuda {

using formats::decode;

// A lane's share of a slab: the A fragments of 8 mma. Each mma takes four columns from each of the slab's runs, which
// is as good as any other order so long as B has the same.
struct SlabFragments {
  HalfPair top[kRunPairs], bottom[kRunPairs];

  template <TensorType kType>
  OCTAVO_DEVICE void read(const uint8_t* slab, Headers headers, unsigned runs, unsigned lane) {
    decode(Run<kType>(slab, headers, runs, lane, 0), top);
    decode(Run<kType>(slab, headers, runs, lane, 1), bottom);
  }

  OCTAVO_DEVICE void multiply(int step, const Half2 (&input)[kRunPairs], float (&sums)[4]) const {
    const int i = 2 * step;
    mma(sums, top[i].bits, bottom[i].bits, top[i + 1].bits, bottom[i + 1].bits, input[i], input[i + 1]);
  }
};

constexpr int kSlabSteps = kRunPairs / 2;

}  // namespace octavo::cuda
