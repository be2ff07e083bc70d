#pragma once

#include "kernels/drafts.h"
#include "kernels/lookup.h"
#include "native/program/attention.h"

namespace octavo {

inline Drafter drafter_of(const DraftState& state) {
  return {.step = state.step.as<StepHeader>(),
          .rows = state.paging.rows.as<Row>(),
          .table = page_table_of(state.paging),
          .token_cache = state.token_cache.as<int32_t>(),
          .results = state.results.as<int32_t>(),
          .sample_rows = state.sample_rows.as<Row>(),
          .sources = state.sources.as<int32_t>(),
          .carried = state.carried.as<Carried>()};
}

inline Lookup problem_of(const LookUpDrafts& op) {
  return {.samples = {op.step.as<StepHeader>(), op.paging.rows.as<Row>(), op.results.as<int32_t>()},
          .table = page_table_of(op.paging),
          .token_cache = op.token_cache.as<int32_t>(),
          .carried = op.carried.as<Carried>(),
          .min_ngram = op.min_ngram,
          .max_ngram = op.max_ngram};
}

inline MtpConcatProblem problem_of(const MtpConcat& op) {
  return {.rows = op.rows.as<Row>(),
          .sources = op.sources ? op.sources->as<int32_t>() : nullptr,
          .embedding = {op.embedding.as<float>(), op.embedding_weight.as<float>()},
          .hidden = {op.hidden.as<float>(), op.hidden_weight.as<float>()},
          .output = op.output.as<uint8_t>(),
          .hidden_width = op.hidden.width,
          .first_column = op.first_column,
          .width = op.output.width,
          .epsilon = op.epsilon};
}

}  // namespace octavo
