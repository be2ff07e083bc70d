// Stands in for operations that are not written yet, so that the addon links.
#include <stdexcept>

#include "kernels/quant/dequantize.h"
#include "native/cpu/ops.h"

namespace octavo::cpu {

[[gnu::weak]] size_t packed_bytes(const Device&, const Matrix&) { throw std::runtime_error("not written yet"); }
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

}  // namespace octavo::cpu

[[gnu::weak]] void octavo::dequantize(TensorType, const uint8_t*, size_t, float*) {
  throw std::runtime_error("not written yet");
}
