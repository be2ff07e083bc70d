// The sampler, for both back ends. Each rank scans its own shard of the vocabulary, and an output takes rounds: every
// rank writes a message of at most 2 KiB, the back end combines them, and all ranks choose the same next round
// (plan.h). Nothing is sorted. A round is a pass or two over one row of logits, which stays in cache.
//
// A Group is the threads that work on one output: one on a CPU, a block on a GPU. It offers thread(), size(), sync();
// max(), sum() and sum_before() over its threads; highest() and exp_sum() over an array; atomic add() and set_bits();
// and two histograms, counts() and masses(), each of which offers add() and close().
#pragma once

#include "kernels/sampler/penalties.h"

namespace octavo::sampler {

template <typename Group>
class Sampler : public Plan {
 public:
  OCTAVO_SAMPLER Sampler(const Group& group, const Problem& problem, int output, Progress& progress,
                         const Workspace& workspace)
      : Plan(problem, output, progress),
        group_(group),
        output_(output),
        workspace_(workspace),
        logits_(problem.logits + static_cast<size_t>(output) * problem.tokens),
        values_(alters_logits(request) ? workspace.values : logits_) {}

  // Writes this rank's message_words() for the round.
  OCTAVO_SAMPLER void contribute(uint64_t* message) const {
    if (progress.gathers()) {
      summarize(message);
    } else if (progress.round == Round::kMeasure) {
      measure(message);
    } else if (progress.round == Round::kCountBest) {
      const uint64_t count = group_.sum(count_best());
      for (int rank = group_.thread(); rank < problem.ranks; rank += group_.size()) {
        message[rank] = rank == problem.rank ? count : 0;
      }
    } else if (progress.round == Round::kShare) {
      share(message);
    } else if (progress.round == Round::kSearchTopP) {
      fill_histogram(group_.masses(message), [&](float value) { return mass(value); });
    } else {
      fill_histogram(group_.counts(message), [](float) { return 1u; });
    }
    group_.sync();
  }

  // Takes the combined messages, and writes the output's result if that was the last round.
  OCTAVO_SAMPLER void absorb(const uint64_t* words) const {
    if (progress.round == Round::kShare) {
      for (int i = group_.thread(); i < message_words(); i += group_.size()) {
        report()[progress.shared + i] = __builtin_bit_cast(TokenValue, words[i]);
      }
    }
    group_.sync();
    if (group_.thread() == 0) advance(words);
    group_.sync();
    if (progress.round == Round::kDone) finish();
  }

 private:
  OCTAVO_SAMPLER TokenValue* report() const {
    return reinterpret_cast<TokenValue*>(problem.results + request.report_at);
  }

  OCTAVO_SAMPLER uint64_t mass(float value) const {
    return static_cast<uint64_t>(expf((value - progress.best_value) * scale) * kBestMass);
  }

  // What the report ranks a token by.
  OCTAVO_SAMPLER float sort_value(int i) const {
    if (!processed) return logits_[i];
    return values_[i] >= progress.floor ? values_[i] : -INFINITY;
  }

  OCTAVO_SAMPLER float reported(float sort_value) const {
    if (!problem.report_logprobs) return processed ? sort_value * scale : sort_value;
    if (processed) return fmaf(sort_value - progress.best_value, scale, -progress.log_mass);
    return (sort_value - progress.best_logit) - progress.log_exp_sum;
  }

  OCTAVO_SAMPLER void summarize(uint64_t* message) const {
    Summary summary{};
    if (progress.round == Round::kSummarize) {
      for (int i = group_.thread(); i < entries(); i += group_.size()) report()[i] = {};
      if (values_ != logits_) alter_logits(group_, problem, request, logits_, workspace_);
      summary.best_logit = group_.highest(logits_, problem.tokens);
      summary.exp_sum = group_.exp_sum(logits_, problem.tokens, summary.best_logit);
      summary.best_value = values_ == logits_ ? summary.best_logit : group_.highest(values_, problem.tokens);
    }
    const float best = progress.round == Round::kSummarize ? summary.best_value : progress.best_value;
    uint64_t order = problem.holds(request.target) ? order_of(0, request.target) : 0;
    if (samples) order = group_.max(random ? sample(best) : first_with(best));
    if (group_.thread() != 0) return;
    if (order != 0) {
      const int i = token_of(order) - problem.first_token;
      summary.candidate = {order, values_[i], logits_[i]};
    }
    __builtin_memcpy(message, &summary, sizeof summary);
  }

  OCTAVO_SAMPLER uint64_t first_with(float value) const {
    for (int i = group_.thread(); value > -INFINITY && i < problem.tokens; i += group_.size()) {
      if (values_[i] == value) return order_of(value, problem.first_token + i);
    }
    return 0;
  }

  // This thread's best token, among those that could beat a token of value `best`.
  OCTAVO_SAMPLER uint64_t sample(float best) const {
    const Noise noise(request.seed_low, request.seed_high, problem.rows[request.row].position);
    const Progress filters = progress;
    float to_beat = best * scale + Noise::kLowest;
    uint64_t order = 0;
    for (int i = group_.thread(); i < problem.tokens; i += group_.size()) {
      const float value = values_[i];
      if (filters.is_cut(value)) continue;
      const uint64_t bits = noise.bits(problem.first_token + i);
      if (value < best && value * scale + Noise::bound(bits) < to_beat) continue;
      const float score = fmaf(value, scale, Noise::gumbel(bits));
      const uint64_t its_order = order_of(score, problem.first_token + i);
      if (its_order > order) order = its_order;
      to_beat = fmaxf(to_beat, score);
    }
    return order;
  }

  OCTAVO_SAMPLER void measure(uint64_t* message) const {
    const Candidate choice = progress.choice;
    const float floor = progress.floor;
    const bool weighs = processed || progress.top_p_pending;
    uint64_t sums[kMeasureWords] = {};
    for (int i = group_.thread(); i < problem.tokens; i += group_.size()) {
      const float value = values_[i];
      const uint64_t weight = weighs && value >= floor ? mass(value) : 0;
      sums[kValuesAbove] += value > choice.value;
      sums[kLogitsAbove] += logits_[i] > choice.logit;
      sums[kMassAbove] += value > choice.value ? weight : 0;
      sums[kMass] += weight;
    }
    for (int word = 0; word < kMeasureWords; word++) {
      const uint64_t total = group_.sum(sums[word]);
      if (group_.thread() == 0) message[word] = total;
    }
  }

  template <typename Histogram, typename Weigh>
  OCTAVO_SAMPLER void fill_histogram(const Histogram& histogram, const Weigh& weight_of) const {
    const Round round = progress.round;
    const float floor = round == Round::kSearchBest ? -INFINITY : progress.floor;
    const int shift = progress.shift;
    const uint32_t first_bin = progress.prefix >> shift, bins = message_words();
    for (int i = group_.thread(); i < problem.tokens; i += group_.size()) {
      const float value = round == Round::kSearchBest ? sort_value(i) : values_[i];
      const uint32_t bin = (key_of(value) >> shift) - first_bin;
      if (bin >= bins || value < floor) continue;
      histogram.add(bin, weight_of(value));
    }
    histogram.close();
  }

  // Threads take consecutive ranges here, so that ties are listed from the lowest id.
  OCTAVO_SAMPLER int range_start(int thread) const {
    const int start = thread * ((problem.tokens + group_.size() - 1) / group_.size());
    return start < problem.tokens ? start : problem.tokens;
  }

  OCTAVO_SAMPLER uint64_t count_best() const {
    const float threshold = value_of(progress.prefix);
    uint64_t count = 0;
    for (int i = range_start(group_.thread()), end = range_start(group_.thread() + 1); i < end; i++) {
      count += sort_value(i) > threshold ? 1 : sort_value(i) == threshold ? uint64_t{1} << 32 : 0;
    }
    return count;
  }

  OCTAVO_SAMPLER void list_best() const {
    const float threshold = value_of(progress.prefix);
    const uint64_t before = group_.sum_before(count_best());
    int above_at = progress.above_at + static_cast<int32_t>(before);
    int tied_at = progress.tied_at + static_cast<int32_t>(before >> 32);
    for (int i = range_start(group_.thread()), end = range_start(group_.thread() + 1); i < end; i++) {
      const float its_value = sort_value(i);
      if (its_value < threshold) continue;
      const int at = its_value > threshold ? above_at++ : tied_at++;
      if (at < request.top_count) report()[at] = {problem.first_token + i, reported(its_value)};
    }
  }

  OCTAVO_SAMPLER void share(uint64_t* message) const {
    if (progress.shared == 0) {
      if (request.top_count > 0) list_best();
      for (int entry = group_.thread(); entry < request.logprob_token_count; entry += group_.size()) {
        const int32_t token = problem.step[request.logprob_tokens_at + entry];
        if (problem.holds(token))
          report()[request.top_count + entry] = {token, reported(sort_value(token - problem.first_token))};
      }
      group_.sync();
    }
    for (int i = group_.thread(); i < message_words(); i += group_.size()) {
      message[i] = __builtin_bit_cast(uint64_t, report()[progress.shared + i]);
    }
  }

  OCTAVO_SAMPLER void finish() const {
    const bool ok = progress.status == OutputStatus::kOk;
    const int32_t token = ok ? token_of(progress.choice.order) : 0;
    if (group_.thread() == 0) {
      const float logprob = ok ? reported(processed ? progress.choice.value : progress.choice.logit) : 0;
      reinterpret_cast<OutputResult*>(problem.results)[output_] = {token, logprob, progress.choice_rank,
                                                                   progress.status};
    }
    if (!samples) return;
    // Of several samples for one sequence, the last is remembered.
    const int32_t sequence = problem.rows[request.row].sequence;
    uint64_t superseded = 0;
    for (int later = output_ + 1 + group_.thread(); later < header(problem).output_count; later += group_.size()) {
      const StepOutput& other = requests(problem)[later];
      superseded |= other.target == kSample && problem.rows[other.row].sequence == sequence;
    }
    if (!group_.max(superseded) && group_.thread() == 0) problem.last_sampled[sequence] = token;
  }

  const Group& group_;
  const int output_;
  const Workspace workspace_;
  const float* const logits_;
  const float* const values_;
};

}  // namespace octavo::sampler
