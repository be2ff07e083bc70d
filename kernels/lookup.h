// Prompt lookup, for both back ends: a sequence's drafts are what followed its last tokens when they came before. The
// longest match wins, and among equals the latest. It reads the token cache once, four bytes a position.
//
// A Group is the threads that work on one output. It offers thread(), size(), and max() over its threads.
#pragma once

#include "kernels/acceptance.h"

namespace octavo {

struct Lookup {
  Draws draws;
  PageTable table;
  const int32_t* token_cache;
  Carried* carried;
  int least_match, most_match;

  // Does nothing unless the output is its sequence's first draw.
  template <typename Group>
  OCTAVO_DRAFTS void run(const Group& group, int output) const {
    const StepHeader& header = *draws.step;
    if (output >= header.output_count || !draws.is_first(output)) return;
    const int last = draws.last_accepted(output);
    const Row row = draws.row_of(last);
    const int32_t drawn = draws.token_of(last);
    Carried& its = carried[row.sequence];
    if (group.thread() == 0) start_carried(its, row, drawn);

    const int draft = draft_of(group, output);
    if (draft < 0) return;
    const uint64_t best = group.max(best_match(group, row, drawn));
    if (group.thread() != 0) return;
    const int length = best >> 32, end = static_cast<uint32_t>(best);
    for (int pass = 0; pass < header.draft_passes; pass++) {
      int32_t token = no_match(length);
      if (length >= least_match) {
        // A match near the end is a loop, so the drafts go round it.
        const int position = end + 1 + pass % (row.position + 1 - end);
        token = its.tokens[its.count++] = position > row.position ? drawn : token_at(row, position);
      }
      draws.results[header.drafted_at + pass * header.draft_count + draft] = token;
    }
  }

 private:
  // No page cuts one.
  struct alignas(16) Run {
    static constexpr int kSize = 4;
    int32_t tokens[kSize];
  };

  OCTAVO_DRAFTS int32_t token_at(const Row& row, int position) const {
    return token_cache[table.slot(row.sequence, position)];
  }

  // The StepDraft that names the output, or -1.
  template <typename Group>
  OCTAVO_DRAFTS int draft_of(const Group& group, int output) const {
    const StepDraft* drafts = step_part<StepDraft>(draws.step, draws.step->drafts_at);
    uint64_t found = 0;
    for (int draft = group.thread(); draft < draws.step->draft_count; draft += group.size()) {
      if (drafts[draft].first_output == output) found = draft + 1;
    }
    return static_cast<int>(group.max(found)) - 1;
  }

  // This thread's: its length, and in the low half its last position. `drawn` follows `row`, and is not in the cache.
  template <typename Group>
  OCTAVO_DRAFTS uint64_t best_match(const Group& group, const Row& row, int32_t drawn) const {
    int best_length = 0, best_end = 0;
    for (int run = row.position / Run::kSize - group.thread(); run >= 0 && best_length < most_match;
         run -= group.size()) {
      const Run held = *reinterpret_cast<const Run*>(token_cache + table.slot(row.sequence, run * Run::kSize));
      for (int at = Run::kSize - 1; at >= 0; at--) {
        const int end = run * Run::kSize + at;
        if (held.tokens[at] != drawn || end > row.position) continue;
        const int length = length_if_above(best_length, row, end);
        if (length > best_length) best_length = length, best_end = end;
      }
    }
    return static_cast<uint64_t>(best_length) << 32 | best_end;
  }

  // Of a match that ends at `end`. The token that would beat `bar` comes first, which bounds the work on repeated text.
  OCTAVO_DRAFTS int length_if_above(int bar, const Row& row, int end) const {
    const int most = end < most_match ? end + 1 : most_match;
    const auto agrees = [&](int back) { return token_at(row, end - back) == token_at(row, row.position + 1 - back); };
    if (bar >= most || (bar > 0 && !agrees(bar))) return 0;
    int length = 1;
    while (length < most && agrees(length)) length++;
    return length;
  }
};

}  // namespace octavo
