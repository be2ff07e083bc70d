#include "kernels/cpu/router.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace octavo::cpu {
namespace {

// Marks a candidate that is taken or ruled out. Real scores are kept above it.
constexpr float kOut = -std::numeric_limits<float>::infinity();

float candidate(float score) { return score > kOut ? score : std::numeric_limits<float>::lowest(); }

int take_best(float* scores, int count) {
  float* best = std::max_element(scores, scores + count);
  *best = kOut;
  return best - scores;
}

void to_probabilities(const RouterRule& rule, float* logits) {
  if (!rule.softmax) {
    for (int e = 0; e < rule.experts; e++) logits[e] = 1 / (1 + std::exp(-logits[e]));
    return;
  }
  const float largest = *std::max_element(logits, logits + rule.experts);
  float sum = 0;
  for (int e = 0; e < rule.experts; e++) sum += logits[e] = std::exp(logits[e] - largest);
  for (int e = 0; e < rule.experts; e++) logits[e] /= sum;
}

void rule_out_groups(const RouterRule& rule, float* scores, float* group_scores) {
  const int size = rule.experts / rule.groups;
  for (int group = 0; group < rule.groups; group++) {
    float best = kOut, second = kOut;
    for (int e = group * size; e < (group + 1) * size; e++) {
      second = std::max(second, std::min(best, scores[e]));
      best = std::max(best, scores[e]);
    }
    group_scores[group] = candidate(rule.softmax || size == 1 ? best : best + second);
  }
  for (int i = 0; i < rule.groups_used; i++) take_best(group_scores, rule.groups);
  for (int group = 0; group < rule.groups; group++) {
    if (group_scores[group] != kOut) std::fill_n(scores + group * size, size, kOut);
  }
}

}  // namespace

void choose_experts(const RouterRule& rule, float* logits, float* workspace, int32_t* experts, float* weights) {
  to_probabilities(rule, logits);
  float* scores = workspace;
  for (int e = 0; e < rule.experts; e++) scores[e] = candidate(logits[e] + (rule.bias ? rule.bias[e] : 0));
  if (rule.groups > 1) rule_out_groups(rule, scores, workspace + rule.experts);
  float sum = 0;
  for (int i = 0; i < rule.used; i++) {
    experts[i] = take_best(scores, rule.experts);
    sum += weights[i] = logits[experts[i]];
  }
  for (int i = 0; i < rule.used; i++)
    weights[i] = (rule.normalize ? weights[i] / (sum + 1e-20f) : weights[i]) * rule.scale;
}

}  // namespace octavo::cpu
