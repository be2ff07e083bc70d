#include "native/program/check_step.h"

#include <stdexcept>

#include "kernels/paging.h"

namespace octavo {
namespace {

void require_within(const char* what, int64_t count, int64_t capacity) {
  if (count >= 0 && count <= capacity) return;
  throw std::runtime_error("the step has " + std::to_string(count) + " " + what + ", and there is room for " +
                           std::to_string(capacity));
}

template <typename Item>
void require_array(const char* what, const StepHeader& header, int32_t at, int32_t count) {
  require_within(what, count, at < 0 ? 0 : (int64_t{header.words} - at) / int64_t{sizeof(Item) / sizeof(int32_t)});
}

void check_drafts(const Program& program, const StepHeader& header) {
  require_array<StepDraft>("drafts", header, header.drafts_at, header.draft_count);
  require_within("drafts", header.draft_count, std::min(header.row_count, header.output_count));
  constexpr int kAppendedWords = kDraftWords - sizeof(StepDraft) / sizeof(int32_t);
  require_within("drafts", header.draft_count, (program.step->width - header.words) / kAppendedWords);
  if ((header.draft_count > 0) != (header.draft_passes > 0)) throw std::runtime_error("drafts and passes go together");
  if (header.draft_count == 0) return;
  require_within("draft passes", header.draft_passes, kMaxDrafts);
  if (!program.makes_drafts()) throw std::runtime_error("the step asks for drafts, and the program makes none");
  require_within("drafted tokens", int64_t{header.draft_count} * header.draft_passes,
                 header.drafted_at < 0 ? 0 : header.result_words - header.drafted_at);
  for (const StepDraft& draft : std::span(step_part<StepDraft>(&header, header.drafts_at), header.draft_count)) {
    require_within("outputs before a draft's", draft.first_output, header.output_count - 1);
  }
}

void check_carried_rows(const Program& program, const StepHeader& header) {
  for (const StepRow& row : std::span(step_part<StepRow>(&header, header.rows_at), header.row_count)) {
    if (row.token > kCarried) continue;
    if (!program.makes_drafts()) throw std::runtime_error("a row is carried over, and the program carries none");
    require_within("carried drafts", int64_t{kCarried} - row.token, kMaxDrafts);
  }
}

// A rank that has no heads has no snapshots either.
void check_runs(const Program& program, const StepHeader& header) {
  require_array<StepRun>("runs", header, header.runs_at, header.run_count);
  require_within("runs", header.run_count, program.capacity.runs);
  if (program.capacity.runs == INT_MAX) return;
  int rows = 0;
  for (const StepRun& run : std::span(step_part<StepRun>(&header, header.runs_at), header.run_count)) {
    if (run.first_row != rows) throw std::runtime_error("the step's runs should follow one another");
    require_within("rows in a run", run.row_count - 1, header.row_count - rows - 1);
    rows += run.row_count;
    require_array<StepSnapshot>("snapshots", header, run.snapshots_at, run.snapshot_count);
    if (program.snapshots == 0) continue;
    require_within("snapshots", std::max(run.source + 1, 0), program.snapshots);
    for (const auto& [position, slot] :
         std::span(step_part<StepSnapshot>(&header, run.snapshots_at), run.snapshot_count))
      require_within("snapshots before one", slot, program.snapshots - 1);
  }
  if (rows != header.row_count) throw std::runtime_error("the step's runs should cover its rows");
}

}  // namespace

void check_extent(const Program& program, const Extent& extent) {
  require_within("rows", extent.rows, program.capacity.rows);
  require_within("outputs", extent.outputs, program.capacity.outputs);
  require_within("positions", extent.longest, program.capacity.longest);
}

void check_runs_steps(const Program& program) {
  if (!program.step || !program.results) throw std::runtime_error("a step needs a program with begin_step and sample");
}

void check_step(const Program& program, std::span<const int32_t> step) {
  check_runs_steps(program);
  if (step.size_bytes() < sizeof(StepHeader)) throw std::runtime_error("the step is shorter than its header");
  const StepHeader& header = header_of(step);
  require_within("words", header.words, std::min<int64_t>(step.size(), program.step->width));
  require_within("words of results", header.result_words, program.results->width);
  if (header.row_count == 0) throw std::runtime_error("the step has no rows");
  check_extent(program, {header.row_count, header.output_count, header.longest});
  require_array<StepRow>("rows", header, header.rows_at, header.row_count);
  require_array<StepOutput>("outputs", header, header.outputs_at, header.output_count);
  require_array<StepPage>("page changes", header, header.pages_at, header.page_count);
  require_array<int32_t>("gathered pages", header, header.gather_at, header.gather_count);
  require_within("gathered pages", header.gather_count, program.capacity.gathered_pages);
  check_drafts(program, header);
  check_carried_rows(program, header);
  check_runs(program, header);
}

}  // namespace octavo
