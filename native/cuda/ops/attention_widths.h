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

// Whether there is a RoPE part.
inline bool require_rope_width(const Buffer& cos_sin) {
  if (cos_sin.width > 0) require_width("the RoPE part", cos_sin.width, kQkRopeDim);
  return cos_sin.width > 0;
}

inline const float* floats_or_null(const Buffer& buffer) { return buffer.width > 0 ? buffer.as<float>() : nullptr; }

}  // namespace octavo::cuda
