#include "kernels/cpu/attention.h"

namespace octavo::cpu {

void apply_rope(float* values, const float* cos_sin, int rope_dim, bool is_neox) {
  const int pairs = rope_dim / 2, stride = is_neox ? 1 : 2, partner = is_neox ? pairs : 1;
  for (int i = 0; i < pairs; i++) {
    float* pair = values + i * stride;
    const float x = pair[0], y = pair[partner], cos = cos_sin[2 * i], sin = cos_sin[2 * i + 1];
    pair[0] = x * cos - y * sin;
    pair[partner] = x * sin + y * cos;
  }
}

}  // namespace octavo::cpu
