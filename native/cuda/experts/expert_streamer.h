// Brings a layer's host memory onto the GPU with the copy engines, while the layer before it computes:
//
//   main stream   experts 0 | attention 1 | experts 1 | attention 2 | experts 2
//   copy stream   layer 1 into B          | layer 2 into A          | layer 3 into B
//
// The first layer follows the last, since a prompt's next chunk does.
#pragma once

#include <span>

#include "native/cuda/context.h"

namespace octavo::cuda {

class ExpertStreamer {
 public:
  using HostMemory = std::span<const uint8_t>;

  ExpertStreamer(Context& context, std::vector<HostMemory> layers);
  ~ExpertStreamer();
  ExpertStreamer(const ExpertStreamer&) = delete;

  // The layer's copy, for what is launched on the main stream until this is called for another layer.
  const uint8_t* copy_of(int layer);
  // Its host memory is about to change.
  void forget(int layer);

 private:
  struct Stage {
    uint8_t* data;
    int layer = -1;
    CUevent filled;
  };

  void fill(Stage& stage, int layer);

  Context& context_;
  std::vector<HostMemory> layers_;
  Stage stages_[2];
  CUevent released_;
  CUstream stream_ = nullptr;
};

}  // namespace octavo::cuda
