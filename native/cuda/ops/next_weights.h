#pragma once

#include <span>

#include "kernels/cuda/collectives/params.h"
#include "native/program/ops.h"

namespace octavo::cuda {

// The first `budget` bytes of the weights that the operations before the next all-reduce are sure to read.
NextWeights next_weights(std::span<const Operation> following, size_t budget);

}  // namespace octavo::cuda
