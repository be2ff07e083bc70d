#include <algorithm>

#include "generated/cpu_ops.h"
#include "kernels/cpu/reductions.h"
#include "native/program/draft_problem.h"

namespace octavo::cpu {
namespace {

struct OneThread {
  int thread() const { return 0; }
  int size() const { return 1; }
  void sync() const {}
  uint64_t max(uint64_t value) const { return value; }
};

}  // namespace

Kernel prepare(Device&, const AcceptDrafts& op) {
  return [drafter = drafter_of(op)](const Extent&) { drafter.accept(OneThread{}); };
}

Kernel prepare(Device&, const NextDraft& op) {
  return [drafter = drafter_of(op), sampled = op.sampled.as<const OutputResult>()](const Extent&) {
    drafter.advance(OneThread{}, sampled);
  };
}

Kernel prepare(Device& device, const LookUpDrafts& op) {
  return [&device, lookup = problem_of(op)](const Extent& extent) {
    device.pool().run(extent.outputs, [&](int output, int) { lookup.run(OneThread{}, output); });
  };
}

Kernel prepare(Device& device, const MtpConcat& op) {
  const MtpConcatProblem p = problem_of(op);
  device.reserve_scratch(size_t{2} * p.hidden_width * sizeof(float) * device.pool().size());
  const auto normalize = OCTAVO_FOR_ISA(device.isa(), normalize_row);
  return [&device, p, normalize, output = op.output](const Extent& extent) {
    device.pool().run(extent.rows, [&](int row, int thread) {
      if (p.rows[row].position < 0) return void(std::fill_n(output.row<float>(row), p.width, 0.0f));
      float* joined = reinterpret_cast<float*>(device.scratch()) + size_t{2} * p.hidden_width * thread;
      normalize(joined, p.embedding_of(row), p.embedding.weight, p.epsilon, p.hidden_width);
      normalize(joined + p.hidden_width, p.hidden_of(row), p.hidden.weight, p.epsilon, p.hidden_width);
      std::copy_n(joined + p.first_column, p.width, output.row<float>(row));
    });
  };
}

}  // namespace octavo::cpu
