// The GPU's side of each operation, and of the layouts of weights and operands.
#pragma once

#include "generated/cuda_ops.h"

namespace octavo::cuda {

size_t operand_bytes(int width);
void narrow_operand(const float* values, int width, void* row);
void widen_operand(const void* row, int width, float* values);

size_t packed_bytes(const Matrix& matrix);
void repack(Device& device, const Matrix& matrix, const MatrixPiece& piece);

}  // namespace octavo::cuda
