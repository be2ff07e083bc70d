// Stands in for operations that are not written yet, so that the addon links.
#include <stdexcept>

#include "native/cuda/ops.h"

namespace octavo::cuda {

[[gnu::weak]] size_t operand_bytes(int) { throw std::runtime_error("not written yet"); }
[[gnu::weak]] void narrow_operand(const float*, int, void*) { throw std::runtime_error("not written yet"); }
[[gnu::weak]] void widen_operand(const void*, int, float*) { throw std::runtime_error("not written yet"); }
[[gnu::weak]] size_t packed_bytes(const Matrix&) { throw std::runtime_error("not written yet"); }
[[gnu::weak]] void repack(Device&, const Matrix&, const MatrixPiece&) { throw std::runtime_error("not written yet"); }
[[gnu::weak]] Kernel prepare(Device&, const BeginStep&) { throw std::runtime_error("not written yet"); }
[[gnu::weak]] Kernel prepare(Device&, const Embed&) { throw std::runtime_error("not written yet"); }
[[gnu::weak]] Kernel prepare(Device&, const ReduceNorm&) { throw std::runtime_error("not written yet"); }
[[gnu::weak]] Kernel prepare(Device&, const Project&) { throw std::runtime_error("not written yet"); }
[[gnu::weak]] Kernel prepare(Device&, const ProjectHeads&) { throw std::runtime_error("not written yet"); }
[[gnu::weak]] Kernel prepare(Device&, const StoreKeys&) { throw std::runtime_error("not written yet"); }
[[gnu::weak]] Kernel prepare(Device&, const SelectKeys&) { throw std::runtime_error("not written yet"); }
[[gnu::weak]] Kernel prepare(Device&, const Attend&) { throw std::runtime_error("not written yet"); }
[[gnu::weak]] Kernel prepare(Device&, const Route&) { throw std::runtime_error("not written yet"); }
[[gnu::weak]] Kernel prepare(Device&, const FeedForward&) { throw std::runtime_error("not written yet"); }
[[gnu::weak]] Kernel prepare(Device&, const PickOutputs&) { throw std::runtime_error("not written yet"); }
[[gnu::weak]] Kernel prepare(Device&, const Sample&) { throw std::runtime_error("not written yet"); }

}  // namespace octavo::cuda
