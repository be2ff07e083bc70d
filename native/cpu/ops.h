// The CPU's side of each operation, and of the weights' layout.
#pragma once

#include "generated/cpu_ops.h"

namespace octavo::cpu {

size_t packed_bytes(const Device& device, const Matrix& matrix);
void repack(Device& device, const Matrix& matrix, const MatrixPiece& piece);

}  // namespace octavo::cpu
