// The router: its logits, and the choice of experts from them. Everything is float32.
#pragma once

#include <cstdint>

#include "kernels/cpu/isa.h"

namespace octavo::cpu {

// logits[r * stride + e] = weight[e] . input[r], where both have rows of `width` values, end to end.
struct RouterLogits {
  const float* input;
  int rows;
  const float* weight;
  int experts;
  int width;
  float* logits;
  int stride;
};

OCTAVO_PER_ISA(void router_logits(const RouterLogits& job))

struct RouterRule {
  int experts, used;
  bool softmax;
  const float* bias;  // or null
  int groups, groups_used;
  bool normalize;
  float scale;

  int workspace_floats() const { return experts + groups; }
};

// Gives `used` distinct experts, best first and ties to the lowest id, whatever the logits are. Overwrites the logits.
void choose_experts(const RouterRule& rule, float* logits, float* workspace, int32_t* experts, float* weights);

}  // namespace octavo::cpu
