// Outputs go through the sampler's rounds together, a wave at a time, with one barrier a round for the whole wave.
#include <cstring>
#include <utility>

#include "generated/cpu_ops.h"
#include "kernels/cpu/reductions.h"
#include "kernels/sampler/sampler.h"
#include "native/cpu/collectives.h"
#include "native/program/sample_problem.h"

namespace octavo::cpu {
namespace {

using sampler::kMessageWords;

constexpr int kWave = 64;

class Histogram {
 public:
  Histogram(uint64_t* bins, int bits) : bins_(bins) { std::fill_n(bins, 1 << bits, 0); }
  void add(int bin, uint64_t weight) const { bins_[bin] += weight; }
  void close() const {}

 private:
  uint64_t* bins_;
};

// The sampler's Group, of one thread.
struct OneThreadGroup {
  Isa isa;

  int thread() const { return 0; }
  int size() const { return 1; }
  void sync() const {}
  uint64_t max(uint64_t value) const { return value; }
  uint64_t sum(uint64_t value) const { return value; }
  uint64_t sum_before(uint64_t) const { return 0; }
  float highest(const float* values, int count) const { return OCTAVO_FOR_ISA(isa, highest)(values, count); }
  float exp_sum(const float* values, int count, float shift) const {
    return OCTAVO_FOR_ISA(isa, exp_sum)(values, count, shift);
  }
  void add(int32_t* to, int32_t amount) const { *to += amount; }
  void set_bits(int32_t* of, int32_t bits) const { *of |= bits; }
  Histogram counts(uint64_t* bins) const { return {bins, sampler::kCountBits}; }
  Histogram masses(uint64_t* bins) const { return {bins, sampler::kMassBits}; }
};

size_t workspace_bytes(const sampler::Problem& problem) { return problem.tokens * (sizeof(float) + sizeof(int32_t)); }

void sample_wave(Device& device, Collectives& collectives, const sampler::Problem& problem, int first, int outputs) {
  const OneThreadGroup group{device.isa()};
  sampler::Progress progress[kWave];
  const auto sampler_for = [&](int slot) {
    float* values = reinterpret_cast<float*>(device.scratch() + slot * workspace_bytes(problem));
    const sampler::Workspace workspace{values, reinterpret_cast<int32_t*>(values + problem.tokens)};
    return sampler::Sampler(group, problem, first + slot, progress[slot], workspace);
  };
  int open[kWave];
  for (int slot = 0; slot < outputs; slot++) {
    progress[slot] = sampler::Plan::start();
    open[slot] = slot;
  }

  for (int left = outputs; left > 0;) {
    device.pool().run(left, [&](int task, int) {
      sampler_for(open[task]).contribute(collectives.outbox<uint64_t>() + task * kMessageWords);
    });
    collectives.publish();
    const int tasks = std::exchange(left, 0);
    for (int task = 0; task < tasks; task++) {
      const int slot = open[task];
      const auto sampler = sampler_for(slot);
      const int words = sampler.message_words();
      uint64_t combined[kMessageWords] = {};
      for (int rank = 0; rank < problem.ranks; rank++) {
        const uint64_t* message = collectives.message<uint64_t>(rank) + task * kMessageWords;
        uint64_t* to = combined + (progress[slot].gathers() ? rank * words : 0);
        for (int i = 0; i < words; i++) to[i] += message[i];
      }
      sampler.absorb(combined);
      if (progress[slot].round != sampler::Round::kDone) open[left++] = slot;
    }
  }
}

uint32_t checksum_of(const Buffer& buffer, int row) {
  const uint32_t* words = buffer.row<uint32_t>(row);
  uint32_t sum = 0;
  for (uint32_t i = 0; i < buffer.row_bytes / sizeof(uint32_t); i++) sum += checksum_term(words[i], i);
  return sum;
}

}  // namespace

Kernel prepare(Device&, const PickOutputs& op) {
  return [op](const Extent& extent) {
    const int32_t* step = op.step.as<int32_t>();
    const StepHeader& header = *op.step.as<StepHeader>();
    const StepOutput* outputs = reinterpret_cast<const StepOutput*>(step + header.outputs_at);
    for (int output = 0; output < extent.outputs; output++) {
      if (output < header.output_count) {
        std::memcpy(op.output.row<void>(output), op.input.row<void>(outputs[output].row), op.output.row_bytes);
        if (op.results) op.results->as<uint32_t>()[checksums_at(header) + output] = checksum_of(op.output, output);
      } else {
        std::memset(op.output.row<void>(output), 0, op.output.row_bytes);
      }
    }
  };
}

Kernel prepare(Device& device, const Sample& op) {
  const sampler::Problem problem = problem_of(op, device.tp_group());
  device.reserve_scratch(std::min(kWave, op.logits.rows) * workspace_bytes(problem));
  return [&device, &collectives = device.shared<Collectives>(), problem](const Extent& extent) {
    const int outputs = std::min(extent.outputs, sampler::Plan::header(problem).output_count);
    for (int first = 0; first < outputs; first += kWave) {
      sample_wave(device, collectives, problem, first, std::min(kWave, outputs - first));
    }
  };
}

}  // namespace octavo::cpu
