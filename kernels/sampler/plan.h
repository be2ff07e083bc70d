// The sampler's decisions: what the ranks' combined messages mean, and which round comes next. One thread runs this.
//
// Top-k, top-p and min-p are done by rejection sampling. The first round samples with no filter. If that token passes
// the filters, it is also the sample among those that pass, so top_k or top_p usually costs one more round to check it.
// If top_p rejects it, the next sample is among the tokens above it, which still include all that pass. The threshold
// itself is searched for only where that is quicker.
#pragma once

#include <cfloat>

#include "kernels/sampler/noise.h"
#include "kernels/sampler/problem.h"

namespace octavo::sampler {

// Keys sort as their floats do: a negative float's bits are inverted, and a positive one's top bit is set. Adding zero
// makes -0 into +0, so both have one key.
OCTAVO_SAMPLER uint32_t key_of(float value) {
  const uint32_t bits = __builtin_bit_cast(uint32_t, value + 0.0f);
  return bits >> 31 ? ~bits : bits | 0x80000000;
}

OCTAVO_SAMPLER float value_of(uint32_t key) { return __builtin_bit_cast(float, key >> 31 ? key & 0x7fffffff : ~key); }

// Sorts by score, with ties to the lowest id.
OCTAVO_SAMPLER uint64_t order_of(float score, int32_t token) {
  return uint64_t{key_of(score)} << 32 | ~static_cast<uint32_t>(token);
}

OCTAVO_SAMPLER int32_t token_of(uint64_t order) { return ~static_cast<uint32_t>(order); }

// Probabilities are summed as integers, so that no order of summing and no rank count changes a threshold. This is the
// best token's mass.
constexpr float kBestMass = 0x1p40f;

// From r times the mass that passes top_p, it takes 1 + ln r more samples on average, of two rounds each. A search and
// its sample take seven.
constexpr uint64_t kMaxMassToResample = 8;

class Plan {
 public:
  OCTAVO_SAMPLER Plan(const Problem& problem, int output, Progress& progress)
      : problem(problem),
        request(requests(problem)[output]),
        progress(progress),
        samples(request.target == kSample),
        random(samples && request.temperature > 0),
        processed(samples && problem.report_processed),
        scale(random ? 1 / request.temperature : 1.0f) {}

  static OCTAVO_SAMPLER const StepHeader& header(const Problem& problem) {
    return *reinterpret_cast<const StepHeader*>(problem.step);
  }

  static OCTAVO_SAMPLER const StepOutput* requests(const Problem& problem) {
    return reinterpret_cast<const StepOutput*>(problem.step + header(problem).outputs_at);
  }

  static OCTAVO_SAMPLER Progress start() {
    Progress progress{};
    progress.round = Round::kSummarize;
    progress.floor = -FLT_MAX;
    progress.rejected = -INFINITY;
    return progress;
  }

  OCTAVO_SAMPLER int entries() const { return request.top_count + request.logprob_token_count; }

  OCTAVO_SAMPLER int message_words() const {
    if (progress.gathers()) return kSummaryWords;
    if (progress.round == Round::kMeasure) return kMeasureWords;
    if (progress.round == Round::kCountBest) return problem.ranks;
    if (progress.round != Round::kShare) return 1 << progress.search_bits();
    const int left = entries() - progress.shared;
    return left < kMessageWords ? left : kMessageWords;
  }

  OCTAVO_SAMPLER void advance(const uint64_t* words) const {
    switch (progress.round) {
      case Round::kSummarize:
        return take_summaries(words);
      case Round::kResample:
        take_samples(words);
        return choose_round();
      case Round::kMeasure:
        return take_measures(words);
      case Round::kCountBest:
        return take_counts(words);
      case Round::kShare:
        progress.shared += message_words();
        if (progress.shared == entries()) progress.round = Round::kDone;
        return;
      default:
        return take_histogram(words);
    }
  }

  const Problem& problem;
  const StepOutput& request;
  Progress& progress;
  const bool samples, random, processed;
  const float scale;

 private:
  static OCTAVO_SAMPLER Summary summary(const uint64_t* words, int rank) {
    Summary summary;
    __builtin_memcpy(&summary, words + rank * kSummaryWords, sizeof summary);
    return summary;
  }

  OCTAVO_SAMPLER void take_samples(const uint64_t* words) const {
    Candidate choice{};
    for (int rank = 0; rank < problem.ranks; rank++) {
      const Candidate candidate = summary(words, rank).candidate;
      if (candidate.order > choice.order) choice = candidate;
    }
    progress.choice = choice;
    progress.measured = false;
  }

  OCTAVO_SAMPLER void take_summaries(const uint64_t* words) const {
    take_samples(words);
    float best_value = -INFINITY, best_logit = -INFINITY, exp_sum = 0;
    for (int rank = 0; rank < problem.ranks; rank++) {
      best_value = fmaxf(best_value, summary(words, rank).best_value);
      best_logit = fmaxf(best_logit, summary(words, rank).best_logit);
    }
    for (int rank = 0; rank < problem.ranks; rank++) {
      exp_sum += summary(words, rank).exp_sum * expf(summary(words, rank).best_logit - best_logit);
    }
    const bool finite = exp_sum > 0;
    if (!finite || progress.choice.order == 0) {
      progress.status = finite ? OutputStatus::kAllMasked : OutputStatus::kNotFinite;
      progress.round = Round::kDone;
      return;
    }
    progress.best_value = best_value;
    progress.best_logit = best_logit;
    progress.log_exp_sum = logf(exp_sum);
    if (random) {
      if (request.min_p > 0) progress.floor = best_value + request.temperature * logf(fminf(request.min_p, 1));
      progress.top_k_pending = request.top_k > 0 && request.top_k < problem.vocabulary;
      progress.top_p_pending = request.top_p < 1;
    }
    choose_round();
  }

  OCTAVO_SAMPLER void choose_round() const {
    const bool needs_threshold = processed || progress.needs_search;
    const bool ranked = !samples || entries() > 0;
    const bool needs_measure = ranked || processed || progress.top_k_pending || progress.top_p_pending;
    if (progress.top_k_pending && (needs_threshold || progress.top_p_pending)) {
      start_search(Round::kSearchTopK, request.top_k);
    } else if (progress.top_p_pending && needs_threshold) {
      start_search(Round::kSearchTopP, 0);
    } else if (random && progress.is_cut(progress.choice.value)) {
      progress.round = Round::kResample;
    } else if (needs_measure && !progress.measured) {
      progress.round = Round::kMeasure;
    } else if (request.top_count > 0) {
      start_search(Round::kSearchBest, request.top_count);
    } else {
      progress.round = request.logprob_token_count > 0 ? Round::kShare : Round::kDone;
    }
  }

  // A token passes top_p if less mass than this lies above it: mass * top_p, rounded up. top_p has 24 fraction bits,
  // and the mass is multiplied in two parts so that nothing overflows.
  OCTAVO_SAMPLER uint64_t nucleus(uint64_t mass) const {
    const uint64_t share = static_cast<uint32_t>(request.top_p * 0x1p24f);
    const uint64_t part = (mass >> 24) * share + (((mass & 0xffffff) * share + 0xffffff) >> 24);
    return part > 0 ? part : 1;
  }

  OCTAVO_SAMPLER void take_measures(const uint64_t* words) const {
    progress.measured = true;
    progress.log_mass = logf(static_cast<float>(words[kMass]) / kBestMass);
    if (!samples || entries() > 0) progress.choice_rank = 1 + words[processed ? kValuesAbove : kLogitsAbove];
    // The best token passes, however small the nucleus.
    const uint64_t kept = nucleus(words[kMass]), best = static_cast<uint64_t>(kBestMass);
    if (progress.top_k_pending && words[kValuesAbove] >= static_cast<uint64_t>(request.top_k)) {
      progress.needs_search = true;
    } else if (progress.top_p_pending && words[kMassAbove] >= kept) {
      progress.rejected = progress.choice.value;
      progress.needs_search = words[kMassAbove] / kMaxMassToResample > (kept > best ? kept : best);
    } else {
      progress.top_k_pending = progress.top_p_pending = false;
    }
    choose_round();
  }

  // Looks for the largest value with a weight of `goal` at or above it.
  OCTAVO_SAMPLER void start_search(Round round, uint64_t goal) const {
    progress.round = round;
    progress.goal = goal;
    progress.prefix = 0;
    progress.shift = progress.first_shift();
  }

  OCTAVO_SAMPLER void take_histogram(const uint64_t* bins) const {
    uint64_t goal = progress.goal;
    if (progress.shift == progress.first_shift()) {
      uint64_t total = 0;
      for (int bin = 0; bin < message_words(); bin++) total += bins[bin];
      if (progress.round == Round::kSearchTopP) goal = nucleus(total);
      if (goal > total) goal = total;
    }
    uint32_t bin = message_words() - 1;
    while (bin > 0 && bins[bin] < goal) goal -= bins[bin--];
    progress.goal = goal;
    progress.prefix |= bin << progress.shift;
    progress.shift -= progress.search_bits();
    if (progress.shift >= 0) return;
    if (progress.round == Round::kSearchBest) {
      progress.round = Round::kCountBest;
      return;
    }
    progress.floor = value_of(progress.prefix);
    (progress.round == Round::kSearchTopK ? progress.top_k_pending : progress.top_p_pending) = false;
    choose_round();
  }

  // Each rank's word counts its tokens above the threshold in the low half, and those tied with it in the high half.
  OCTAVO_SAMPLER void take_counts(const uint64_t* counts) const {
    uint64_t before = 0, total = 0;
    for (int rank = 0; rank < problem.ranks; rank++) {
      if (rank < problem.rank) before += counts[rank];
      total += counts[rank];
    }
    progress.above_at = static_cast<int32_t>(before);
    progress.tied_at = static_cast<int32_t>(total + (before >> 32));
    progress.round = Round::kShare;
  }
};

}  // namespace octavo::sampler
