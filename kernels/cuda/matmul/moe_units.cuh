// What the MoE kernels make of the router's top-k choices.
#pragma once

#include "kernels/cuda/matmul/params.h"
#include "kernels/cuda/ptx.cuh"

namespace octavo::cuda {

using Kind = MoeParams::Kind;
using Role = MoeParams::Role;

struct UnitRange {
  int first, count;
};

// This rank's units of an expert. A padding row's expert, -1, has none.
OCTAVO_DEVICE UnitRange units_of(const MoeParams& params, int expert) {
  if (unsigned(expert) >= unsigned(params.experts)) return {0, 0};
  const int first = params.first_unit[expert];
  return {first, params.first_unit[expert + 1] - first};
}

OCTAVO_DEVICE void count_choices_of(const MoeParams& params, int first_unit, int choices) {
  if (params.counts) atomicAdd(params.counts + params.places[first_unit].counter, choices);
}

// The sum over the lanes before this one. `total` grows by the whole warp's.
OCTAVO_DEVICE int exclusive_scan(int count, int& total) {
  const int through = inclusive_scan(count);
  const int first = total + through - count;
  total += __shfl_sync(kAllLanes, through, kWarpSize - 1);
  return first;
}

}  // namespace octavo::cuda
