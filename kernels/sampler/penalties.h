// values = logits after the mask, logit bias, bans and penalties, in that order. A banned token gets -infinity.
#pragma once

#include "kernels/sampler/plan.h"

namespace octavo::sampler {

OCTAVO_SAMPLER bool penalizes(const StepOutput& request) {
  return request.presence_penalty != 0 || request.frequency_penalty != 0 || request.repetition_penalty != 1;
}

OCTAVO_SAMPLER bool alters_logits(const StepOutput& request) {
  const bool has_lists = request.mask_at != kNoMask || request.logit_bias_count > 0 || request.ban_count > 0;
  return request.target == kSample && (has_lists || penalizes(request));
}

OCTAVO_SAMPLER int32_t token_at(const Problem& problem, int sequence, int position) {
  const int32_t* pages = problem.page_table + static_cast<size_t>(sequence) * problem.pages_per_sequence;
  const int offset = position & ((1 << problem.page_shift) - 1);
  return problem.token_cache[(pages[position >> problem.page_shift] << problem.page_shift) + offset];
}

OCTAVO_SAMPLER bool applies(const Ban& ban, const Problem& problem, const StepOutput& request, const Row& row) {
  const int start = row.position + 1 - ban.phrase_length;
  if (row.position + 1 >= ban.until || (ban.phrase_length > 0 && start < request.prompt_length)) return false;
  const int32_t* phrase = problem.step + request.bans_at + ban.phrase_at;
  for (int i = 0; i < ban.phrase_length; i++) {
    if (token_at(problem, row.sequence, start + i) != phrase[i]) return false;
  }
  return true;
}

// `uses` is negative for a banned token. It has bit 0 set for a token of the prompt, and counts the output's tokens in
// the bits above.
OCTAVO_SAMPLER float penalize(const StepOutput& request, float value, int32_t uses) {
  // Room to divide by any temperature, so that an extreme penalty cannot make an infinity.
  constexpr float kLimit = 1e30f;
  if (uses < 0 || !(value > -INFINITY)) return -INFINITY;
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

  const TokenValue* logit_bias = reinterpret_cast<const TokenValue*>(problem.step + request.logit_bias_at);
  for (int i = group.thread(); i < request.logit_bias_count; i += group.size()) {
    if (problem.holds(logit_bias[i].token))
      workspace.values[logit_bias[i].token - problem.first_token] += logit_bias[i].value;
  }
  const Row row = problem.rows[request.row];
  const Ban* bans = reinterpret_cast<const Ban*>(problem.step + request.bans_at);
  for (int i = group.thread(); i < request.ban_count; i += group.size()) {
    if (problem.holds(bans[i].token) && applies(bans[i], problem, request, row))
      group.set_bits(workspace.uses + (bans[i].token - problem.first_token), INT32_MIN);
  }
  const int seen = penalizes(request) ? row.position + 1 : 0;
  for (int position = group.thread(); position < seen; position += group.size()) {
    const int32_t token = token_at(problem, row.sequence, position);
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
