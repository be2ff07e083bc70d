#pragma once

#include <stdexcept>
#include <string>

#include "generated/cuda_ops.h"
#include "kernels/cuda/attention/params.h"
#include "native/program/attention.h"

namespace octavo::cuda {

// The attention kernels hold their operands in registers, so their widths are fixed.
inline void require_width(const char* what, int width, int supported) {
  if (width == supported) return;
  throw std::runtime_error(std::string(what) + " is " + std::to_string(width) + " wide, but the CUDA kernels need " +
                           std::to_string(supported) + "; --device cpu serves other widths");
}

}  // namespace octavo::cuda
