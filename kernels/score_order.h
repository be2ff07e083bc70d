#pragma once

#include <cstdint>

namespace octavo {

// A float's bits as an integer that sorts as the float does. The two zeros tie, and NaN comes below everything.
constexpr uint32_t score_order(uint32_t bits) {
  // 0x7f800000 is infinity. The order is the signed magnitude plus 2^31.
  const uint32_t magnitude = bits & 0x7fffffffu;
  if (magnitude > 0x7f800000u) return 0;
  return bits == magnitude ? 0x80000000u + magnitude : 0x80000000u - magnitude;
}

}  // namespace octavo
