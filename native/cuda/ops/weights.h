#pragma once

#include "kernels/cuda/matmul/packed.h"
#include "native/program/tensors.h"

namespace octavo::cuda {

// A matrix as the kernels see it.
PackedMatrix packed(const Matrix& matrix);

}  // namespace octavo::cuda
