// Prepares the draft block's (MTP) passes from a step's samples, for both back ends. The step's copy on the device is
// rewritten into a step with one row and one output for each StepDraft, which the usual operations then run.
//
// A draft row at position t holds the token at t + 1 and predicts the one at t + 2. The target model will sample that
// token from its row t + 1, so the sampler is given that row: the draft then gets the same noise and penalties.
//
// A Group is the threads that share the work. It offers thread(), size() and sync().
#pragma once

#include "kernels/acceptance.h"

namespace octavo {

struct Drafter {
  StepHeader* step;
  Row* rows;
  PageTable table;
  int32_t* token_cache;
  int32_t* results;
  Row* sample_rows;
  int32_t* sources;
  Carried* carried;

  template <typename Group>
  OCTAVO_DRAFTS void accept(const Group& group) const {
    const StepHeader header = *step;
    const StepRow* step_rows = step_part<StepRow>(step, header.rows_at);
    const StepOutput* outputs = step_part<StepOutput>(step, header.outputs_at);
    const Samples samples{step, rows, results};
    for (int first = group.thread(); first < header.output_count; first += group.size()) {
      if (!samples.is_first(first)) continue;
      const int last = samples.last_accepted(first);
      start_carried(carried[samples.row_of(last).sequence], samples.row_of(last), samples.token_of(last));
    }

    const int outputs_at = header.words + header.draft_count * static_cast<int>(sizeof(StepRow) / sizeof(int32_t));
    for (int index = group.thread(); index < header.draft_count; index += group.size()) {
      const StepDraft draft = step_part<StepDraft>(step, header.drafts_at)[index];
      const int last = samples.last_accepted(draft.first_output);
      StepOutput output = outputs[last];
      const Row row = rows[output.row];
      place(header.words, index, {samples.token_of(last), row.position, row.sequence, 0}, output.row);
      output.row = index;
      if (!draft.masked) output.mask_at = kNoMask;
      output.top_count = output.logprob_token_count = 0;
      part<StepOutput>(outputs_at)[index] = output;
    }
    group.sync();

    for (int row = group.thread(); row < header.row_count; row += group.size()) rows[row].token = step_rows[row].next;
    group.sync();
    for (int output = group.thread(); output < header.output_count; output += group.size()) {
      if (outputs[output].target == kSample) rows[outputs[output].row].token = samples.token_of(output);
    }
    if (group.thread() != 0) return;
    step->row_count = step->output_count = header.draft_count;
    step->rows_at = header.words;
    step->outputs_at = outputs_at;
    step->page_count = 0;
  }

  template <typename Group>
  OCTAVO_DRAFTS void advance(const Group& group, const OutputResult* sampled) const {
    const StepHeader header = *step;
    for (int index = group.thread(); index < header.draft_count; index += group.size()) {
      const int32_t token = results[header.drafted_at + index] = sampled[index].token;
      const StepRow row = part<StepRow>(header.rows_at)[index];
      Carried& its = carried[row.sequence];
      its.tokens[its.count++] = token;
      // After the last pass the next position may have no page.
      if (header.draft_passes == 1) continue;
      place(header.rows_at, index, {token, row.position + 1, row.sequence, 0}, index);
    }
    group.sync();
    if (group.thread() != 0) return;
    step->drafted_at = header.drafted_at + header.draft_count;
    step->draft_passes = header.draft_passes - 1;
  }

  template <typename T>
  OCTAVO_DRAFTS T* part(int words) const {
    return const_cast<T*>(step_part<T>(step, words));
  }

  OCTAVO_DRAFTS void place(int rows_at, int index, const StepRow& row, int source) const {
    const int32_t slot = table.slot(row.sequence, row.position + 1);
    part<StepRow>(rows_at)[index] = row;
    sample_rows[index] = {row.token, row.position + 1, row.sequence, slot};
    token_cache[slot] = row.token;
    sources[index] = source;
  }
};

// Columns [first_column, first_column + width) of [rms(embedding) * its weight | rms(hidden) * its weight].
struct MtpConcatProblem {
  struct Half {
    const float* states;  // [rows, hidden]
    const float* weight;
  };

  const Row* rows;
  const int32_t* sources;  // the row of `hidden` that each row reads; null for its own
  Half embedding, hidden;
  uint8_t* output;
  int hidden_width, first_column, width;
  float epsilon;

  constexpr const float* embedding_of(int row) const {
    return embedding.states + static_cast<size_t>(row) * hidden_width;
  }
  constexpr const float* hidden_of(int row) const {
    return hidden.states + static_cast<size_t>(sources ? sources[row] : row) * hidden_width;
  }
};

}  // namespace octavo
