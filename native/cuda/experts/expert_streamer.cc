#include "native/cuda/experts/expert_streamer.h"

#include <algorithm>

namespace octavo::cuda {
namespace {

// A step's own copies, and a ring's, can get an engine between two of these.
constexpr size_t kPieceBytes = 8 << 20;

}  // namespace

ExpertStreamer::ExpertStreamer(Context& context, std::vector<HostMemory> layers)
    : context_(context), layers_(std::move(layers)), released_(context.create_event()) {
  const size_t bytes = std::ranges::max(layers_, {}, &HostMemory::size).size();
  for (Stage& stage : stages_) stage = {static_cast<uint8_t*>(context.allocate(bytes)), -1, context.create_event()};
  OCTAVO_CUDA(cuStreamCreate, &stream_, CU_STREAM_NON_BLOCKING);
}

ExpertStreamer::~ExpertStreamer() {
  driver().cuStreamSynchronize(stream_);
  driver().cuStreamDestroy(stream_);
}

const uint8_t* ExpertStreamer::copy_of(int layer) {
  const bool second = stages_[1].layer == layer;
  Stage &own = stages_[second], &other = stages_[!second];
  fill(own, layer);
  if (const int next = (layer + 1) % std::ssize(layers_); next != layer) fill(other, next);
  OCTAVO_CUDA(cuStreamWaitEvent, context_.stream(), own.filled, 0);
  return own.data;
}

void ExpertStreamer::forget(int layer) {
  for (Stage& stage : stages_) {
    if (stage.layer == layer) stage.layer = -1;
  }
}

void ExpertStreamer::fill(Stage& stage, int layer) {
  if (stage.layer == layer) return;
  // After the stage's last readers, and after any swap.
  OCTAVO_CUDA(cuEventRecord, released_, context_.stream());
  OCTAVO_CUDA(cuStreamWaitEvent, stream_, released_, 0);
  const HostMemory from = layers_[layer];
  for (size_t at = 0; at < from.size(); at += kPieceBytes)
    OCTAVO_CUDA(cuMemcpyHtoDAsync, address(stage.data + at), &from[at], std::min(kPieceBytes, from.size() - at),
                stream_);
  OCTAVO_CUDA(cuEventRecord, stage.filled, stream_);
  stage.layer = layer;
}

}  // namespace octavo::cuda
