#pragma once

#include <bit>
#include <stdexcept>

#include "generated/ops.h"
#include "kernels/sampler/problem.h"
#include "native/distributed/process_group.h"

namespace octavo {

inline sampler::Problem problem_of(const Sample& op, const ProcessGroup& tp_group) {
  if (op.first_token.size() != tp_group.size() + 1u ||
      op.logits.width != op.first_token[tp_group.rank() + 1] - op.first_token[tp_group.rank()]) {
    throw std::runtime_error("firstToken should give each rank a range as wide as its logits");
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
      .first_token = op.first_token.at(tp_group.rank()),
      .tokens = op.logits.width,
      .vocabulary = op.first_token.at(tp_group.size()),
      .rank = tp_group.rank(),
      .ranks = tp_group.size(),
      .report_processed = op.mode == LogprobsMode::kProcessedLogprobs || op.mode == LogprobsMode::kProcessedLogits,
      .report_logprobs = op.mode == LogprobsMode::kRawLogprobs || op.mode == LogprobsMode::kProcessedLogprobs,
  };
}

}  // namespace octavo
