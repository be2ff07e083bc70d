#pragma once

#include <bit>
#include <stdexcept>

#include "generated/ops.h"
#include "kernels/sampler/problem.h"
#include "native/team/team.h"

namespace octavo {

inline sampler::Problem problem_of(const Sample& op, const Team& team) {
  if (op.first_token.size() != team.size() + 1u ||
      op.logits.width != op.first_token[team.rank() + 1] - op.first_token[team.rank()]) {
    throw std::runtime_error("firstToken should give each rank a run as wide as its logits");
  }
  return {
      .step = op.step.as<int32_t>(),
      .rows = op.paging.rows.as<Row>(),
      .page_table = op.paging.page_table.as<int32_t>(),
      .token_cache = op.token_cache.as<int32_t>(),
      .logits = op.logits.as<float>(),
      .last_sampled = op.last_sampled.as<int32_t>(),
      .results = op.results.as<int32_t>(),
      .pages_per_sequence = op.paging.page_table.width,
      .page_shift = std::countr_zero(static_cast<unsigned>(op.paging.page_size)),
      .first_token = op.first_token.at(team.rank()),
      .tokens = op.logits.width,
      .vocabulary = op.first_token.at(team.size()),
      .rank = team.rank(),
      .ranks = team.size(),
      .report_processed = op.mode == LogprobsMode::kProcessedLogprobs || op.mode == LogprobsMode::kProcessedLogits,
      .report_logprobs = op.mode == LogprobsMode::kRawLogprobs || op.mode == LogprobsMode::kProcessedLogprobs,
  };
}

}  // namespace octavo
