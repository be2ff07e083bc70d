#include "kernels/cuda/operand.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "kernels/quant/half.h"
#include "native/cuda/device.h"

namespace octavo::cuda {

size_t Device::operand_row_bytes(int width) const { return operand_row_size(width); }

void Device::pack_operand(const float* values, int width, void* row) const {
  std::memset(row, 0, operand_row_size(width));
  auto* halves = static_cast<uint16_t*>(row);
  auto* scales = reinterpret_cast<float*>(static_cast<uint8_t*>(row) + operand_scales_offset(width));
  for (int first = 0; first < width; first += kOperandBlock) {
    const int end = std::min(width, first + kOperandBlock);
    float largest = 0;
    for (int i = first; i < end; ++i) largest = std::fmax(largest, std::fabs(values[i]));
    const float scale = std::bit_cast<float>(operand_scale_bits(std::bit_cast<uint32_t>(largest)));
    scales[first / kOperandBlock] = largest == 0 ? 0 : scale;
    for (int i = first; i < end; ++i) halves[operand_value_index(i)] = float_to_half(values[i] / scale);
  }
}

void Device::unpack_operand(const void* row, int width, float* values) const {
  const auto* halves = static_cast<const uint16_t*>(row);
  const auto* scales = reinterpret_cast<const float*>(static_cast<const uint8_t*>(row) + operand_scales_offset(width));
  for (int i = 0; i < width; ++i) values[i] = half_to_float(halves[operand_value_index(i)]) * scales[i / kOperandBlock];
}

}  // namespace octavo::cuda
