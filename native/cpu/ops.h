// The CPU's side of each operation, and of the weights' layout.
#pragma once

#include "native/cpu/device.h"

namespace octavo::cpu {

size_t packed_bytes(const Device& device, const Matrix& matrix);
void repack(Device& device, const Matrix& matrix, const MatrixPiece& piece);

Kernel prepare(Device& device, const BeginStep& op);
Kernel prepare(Device& device, const Embed& op);
Kernel prepare(Device& device, const ReduceNorm& op);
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

}  // namespace octavo::cpu
