// The GPU's side of each operation, and of the layouts of weights and operands.
#pragma once

#include "native/cuda/device.h"

namespace octavo::cuda {

// Moves a pointer to a buffer's first row on to the extent's. Null stays null.
template <typename T>
void skip_rows(T*& data, size_t row_size, const Extent& extent) {
  if (data) data += extent.first_row * row_size;
}

size_t operand_bytes(int width);
void narrow_operand(const float* values, int width, void* row);
void widen_operand(const void* row, int width, float* values);

size_t packed_bytes(const Matrix& matrix);
void repack(Device& device, const Matrix& matrix, const MatrixPiece& piece);

Kernel prepare(Device& device, const BeginStep& op);
Kernel prepare(Device& device, const Embed& op);
Kernel prepare(Device& device, const ReduceNorm& op, std::span<const Operation> following);
Kernel prepare(Device& device, const Project& op);
Kernel prepare(Device& device, const ProjectHeads& op);
Kernel prepare(Device& device, const StoreKeys& op);
Kernel prepare(Device& device, const SelectKeys& op);
Kernel prepare(Device& device, const Attend& op);
Kernel prepare(Device& device, const StoreGrouped& op);
Kernel prepare(Device& device, const AttendGrouped& op);
Kernel prepare(Device& device, const Route& op);
Kernel prepare(Device& device, const FeedForward& op);
Kernel prepare(Device& device, const PickOutputs& op);
Kernel prepare(Device& device, const Sample& op);
Kernel prepare(Device& device, const AcceptDrafts& op);
Kernel prepare(Device& device, const NextDraft& op);
Kernel prepare(Device& device, const LookUpDrafts& op);
Kernel prepare(Device& device, const JoinStates& op);

}  // namespace octavo::cuda
