// Which kernel serves an operation, by its shape and the target. An operation with one kernel needs no entry.
#pragma once

#include <array>
#include <string_view>

#include "native/cuda/device.h"

namespace octavo::cuda {

// How a matmul's work is divided. A fused GEMM also does what follows it, in the same launch.
enum class Form { kGemv, kGemm, kFusedGemm };

struct KernelPlan {
  Form form = Form::kGemm;
  // The most dynamic shared memory that a launch asks for. INT_MAX in the table is all that the static leaves.
  int shared_bytes = 0, static_shared_bytes = 0;
  // The grid aims at this many.
  int blocks_per_multiprocessor = 1;
};

struct KernelChoice {
  int up_to;
  // In the order of their launches.
  std::array<Function, 2> kernels;
  KernelPlan plan;
};

// An operation's entries for the device's target. Building this loads their kernels.
class KernelChoices {
 public:
  KernelChoices(Device& device, std::string_view operation);

  // For a shape of this size: the table says what each operation measures.
  const KernelChoice& operator[](int size) const;

 private:
  std::vector<KernelChoice> choices_;
};

}  // namespace octavo::cuda
