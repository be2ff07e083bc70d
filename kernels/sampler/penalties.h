// values = logits after the mask, the edits and the penalties, in that order. A banned token gets -infinity.
#pragma once

#include "kernels/sampler/plan.h"

namespace octavo::sampler {

OCTAVO_SAMPLER bool penalizes(const StepOutput& request) {
  return request.presence_penalty != 0 || request.frequency_penalty != 0 || request.repetition_penalty != 1;
}

OCTAVO_SAMPLER bool alters_logits(const StepOutput& request) {
  return request.target == kSample && (request.mask_at != kNoMask || request.edit_count > 0 || penalizes(request));
}

// `uses` has bit 0 set for a token of the prompt, and counts the output's tokens in the bits above.
OCTAVO_SAMPLER float penalize(const StepOutput& request, float value, int32_t uses) {
  // Room to divide by any temperature, so that an extreme penalty cannot make an infinity.
  constexpr float kLimit = 1e30f;
  if (!(value > -INFINITY)) return -INFINITY;
  if (uses > 0) value = value > 0 ? value / request.repetition_penalty : value * request.repetition_penalty;
  if (uses > 1) value = value - request.frequency_penalty * (uses >> 1) - request.presence_penalty;
  return fminf(fmaxf(value, -kLimit), kLimit);
}

template <typename Group>
OCTAVO_SAMPLER void alter_logits(const Group& group, const Problem& problem, const StepOutput& request,
                                 const float* logits, const Workspace& workspace) {
  for (int i = group.thread(); i < problem.tokens; i += group.size()) {
    const int token = problem.first_token + i;
    const bool allowed =
        request.mask_at == kNoMask || (problem.step[request.mask_at + (token >> 5)] >> (token & 31) & 1);
    workspace.values[i] = allowed ? logits[i] : -INFINITY;
    workspace.uses[i] = 0;
  }
  group.sync();

  const TokenValue* edits = reinterpret_cast<const TokenValue*>(problem.step + request.edits_at);
  for (int i = group.thread(); i < request.edit_count; i += group.size()) {
    if (problem.holds(edits[i].token)) workspace.values[edits[i].token - problem.first_token] += edits[i].value;
  }
  const Row row = problem.rows[request.row];
  const int32_t* pages = problem.page_table + static_cast<size_t>(row.sequence) * problem.pages_per_sequence;
  const int seen = penalizes(request) ? row.position + 1 : 0;
  for (int position = group.thread(); position < seen; position += group.size()) {
    const int offset = position & ((1 << problem.page_shift) - 1);
    const int32_t token = problem.token_cache[(pages[position >> problem.page_shift] << problem.page_shift) + offset];
    if (!problem.holds(token)) continue;
    int32_t* uses = workspace.uses + (token - problem.first_token);
    if (position < request.prompt_length) {
      group.set_bits(uses, 1);
    } else {
      group.add(uses, 2);
    }
  }
  group.sync();

  for (int i = group.thread(); i < problem.tokens; i += group.size()) {
    workspace.values[i] = penalize(request, workspace.values[i], workspace.uses[i]);
  }
  group.sync();
}

}  // namespace octavo::sampler
