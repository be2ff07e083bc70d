// Prompt lookup (n-gram speculation), for both back ends: a sequence's drafts are what followed an earlier match of its
// last tokens. The longest wins, and among equals the latest. It reads the token cache once, four bytes a position.
//
// A Group is the threads that work on one output. It offers thread(), size(), and max() over its threads.
#pragma once

#include "kernels/acceptance.h"

namespace octavo {

struct Lookup {
  Samples samples;
  PageTable table;
  const int32_t* token_cache;
  Carried* carried;
  int min_ngram, max_ngram;

  // Does nothing unless the output is its sequence's first sample.
  template <typename Group>
  OCTAVO_DRAFTS void run(const Group& group, int output) const {
    const StepHeader& header = *samples.step;
    if (output >= header.output_count || !samples.is_first(output)) return;
    const int last = samples.last_accepted(output);
    const Row row = samples.row_of(last);
    const int32_t sampled = samples.token_of(last);
    Carried& its = carried[row.sequence];
    if (group.thread() == 0) start_carried(its, row, sampled);

    const int draft = draft_of(group, output);
    if (draft < 0) return;
    const uint64_t best = group.max(best_match(group, row, sampled));
    if (group.thread() != 0) return;
    const int length = best >> 32, end = static_cast<uint32_t>(best);
    for (int pass = 0; pass < header.draft_passes; pass++) {
      int32_t token = no_match(length);
      if (length >= min_ngram) {
        // A match near the end means that the text repeats, so the drafts wrap around.
        const int position = end + 1 + pass % (row.position + 1 - end);
        token = its.tokens[its.count++] = position > row.position ? sampled : token_at(row, position);
      }
      samples.results[header.drafted_at + pass * header.draft_count + draft] = token;
    }
  }

 private:
  // One 16-byte load. It never straddles two pages.
  struct alignas(16) Quad {
    static constexpr int kSize = 4;
    int32_t tokens[kSize];
  };

  OCTAVO_DRAFTS int32_t token_at(const Row& row, int position) const {
    return token_cache[table.slot(row.sequence, position)];
  }

  // The StepDraft that names the output, or -1.
  template <typename Group>
  OCTAVO_DRAFTS int draft_of(const Group& group, int output) const {
    const StepDraft* drafts = step_part<StepDraft>(samples.step, samples.step->drafts_at);
    uint64_t found = 0;
    for (int draft = group.thread(); draft < samples.step->draft_count; draft += group.size()) {
      if (drafts[draft].first_output == output) found = draft + 1;
    }
    return static_cast<int>(group.max(found)) - 1;
  }

  // This thread's match: its length, and in the low half its end. `sampled` follows `row`, and is not in the cache.
  template <typename Group>
  OCTAVO_DRAFTS uint64_t best_match(const Group& group, const Row& row, int32_t sampled) const {
    int best_length = 0, best_end = 0;
    for (int quad = row.position / Quad::kSize - group.thread(); quad >= 0 && best_length < max_ngram;
         quad -= group.size()) {
      const Quad held = *reinterpret_cast<const Quad*>(token_cache + table.slot(row.sequence, quad * Quad::kSize));
      for (int at = Quad::kSize - 1; at >= 0; at--) {
        const int end = quad * Quad::kSize + at;
        if (held.tokens[at] != sampled || end > row.position) continue;
        const int length = length_if_above(best_length, row, end);
        if (length > best_length) best_length = length, best_end = end;
      }
    }
    return static_cast<uint64_t>(best_length) << 32 | best_end;
  }

  // The length of the match that ends at `end`, or 0 if it cannot exceed `to_beat`. The token that would exceed it is
  // compared first, which bounds the work on repeated text.
  OCTAVO_DRAFTS int length_if_above(int to_beat, const Row& row, int end) const {
    const int max_length = end < max_ngram ? end + 1 : max_ngram;
    const auto agrees = [&](int back) { return token_at(row, end - back) == token_at(row, row.position + 1 - back); };
    if (to_beat >= max_length || (to_beat > 0 && !agrees(to_beat))) return 0;
    int length = 1;
    while (length < max_length && agrees(length)) length++;
    return length;
  }
};

}  // namespace octavo
