// What the sampler works on, and what it carries from one round to the next.
#pragma once

#include <cstdint>

#include "kernels/step.h"

namespace octavo::sampler {

// One rank's view of a step.
struct Problem {
  const int32_t* step;
  const Row* rows;
  const int32_t* page_table;  // [sequences, pages_per_sequence]
  const int32_t* token_cache;
  const float* logits;  // [outputs, tokens]
  int32_t* last_sampled;
  int32_t* results;
  int pages_per_sequence, page_shift;
  int first_token, tokens, vocabulary;
  int rank, ranks;
  bool report_processed, report_logprobs;

  constexpr bool holds(int32_t token) const { return token >= first_token && token - first_token < tokens; }
};

// Scratch for one output: [tokens] each.
struct Workspace {
  float* values;
  int32_t* uses;
};

// A round's message is at most this many 64-bit words.
constexpr int kMessageWords = 256;

// The bits of a threshold that a round of a search finds, from a histogram of counts or of masses. A mass is four times
// as wide as a count, so both histograms take the same room on a GPU.
constexpr int kCountBits = 8, kMassBits = 6;
static_assert(1 << kCountBits <= kMessageWords);

struct Candidate {
  uint64_t order;  // its score, then the lowest id; 0 for none
  float value;     // after the mask, logit bias and penalties
  float logit;
};

struct Summary {
  Candidate candidate;
  float best_value;
  float best_logit;
  float exp_sum;  // of logit - best_logit; NaN if any logit is not finite
  float unused;
};

constexpr int kSummaryWords = sizeof(Summary) / sizeof(uint64_t);

// The words of a kMeasure message.
enum Measure { kValuesAbove, kLogitsAbove, kMassAbove, kMass, kMeasureWords };

enum class Round : int32_t {
  kDone,        // first, so that zeroed memory has nothing to resume
  kSummarize,   // the softmax's terms, and a sample that ignores top_k, top_p and min_p
  kResample,    // a sample from the values that are not known to be filtered out
  kMeasure,     // how much lies above the sampled token: its rank, and whether it passes top_k or top_p
  kSearchTopK,  // each search finds more bits of a threshold from a histogram
  kSearchTopP,
  kSearchBest,  // the lowest value among the top logprobs
  kCountBest,   // how many of the reported tokens each rank holds
  kShare,       // a window of the report (top logprobs, then logprob token ids), where each rank adds its own
};

// Every rank holds the same, except for `above_at` and `tied_at`.
struct Progress {
  Round round;
  OutputStatus status;
  Candidate choice;
  int32_t choice_rank;
  bool top_k_pending, top_p_pending, needs_search, measured;
  float best_value, best_logit, log_exp_sum, log_mass;
  float floor;     // lower values are filtered out
  float rejected;  // top_p rejects this value, and so all below it

  uint64_t goal;    // the weight that a search still has to cover
  uint32_t prefix;  // the bits found so far, of the threshold's key
  int32_t shift;    // where the next ones lie

  int32_t above_at, tied_at;  // where this rank's best tokens go in the report
  int32_t shared;             // how many of the report's entries are complete

  // Summaries are all-gathered in rank order. Every other message is all-reduced.
  constexpr bool gathers() const { return round == Round::kSummarize || round == Round::kResample; }

  constexpr int search_bits() const { return round == Round::kSearchTopP ? kMassBits : kCountBits; }
  constexpr int first_shift() const { return 31 / search_bits() * search_bits(); }
  constexpr bool is_cut(float value) const { return !(value >= floor && value > rejected); }
};

}  // namespace octavo::sampler
