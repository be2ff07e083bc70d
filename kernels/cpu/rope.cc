#include "kernels/cpu/attention.h"

namespace octavo::cpu {

void turn(float* values, const float* rotation, int rotary, bool by_halves) {
  const int pairs = rotary / 2, stride = by_halves ? 1 : 2, partner = by_halves ? pairs : 1;
  for (int i = 0; i < pairs; i++) {
    float* pair = values + i * stride;
    const float x = pair[0], y = pair[partner], cos = rotation[2 * i], sin = rotation[2 * i + 1];
    pair[0] = x * cos - y * sin;
    pair[partner] = x * sin + y * cos;
  }
}

}  // namespace octavo::cpu
