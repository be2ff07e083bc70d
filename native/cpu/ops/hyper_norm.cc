// A task is a few rows, which then share each read of `fn`. One row alone has its gates divided among the threads.
#include <cstring>

#include "generated/cpu_ops.h"
#include "kernels/cpu/reductions.h"
#include "kernels/cpu/router.h"
#include "native/program/recurrent.h"

namespace octavo::cpu {
namespace {

constexpr int kMaxTaskRows = 8, kTaskGates = 4;

class HyperNormKernel {
 public:
  HyperNormKernel(Device& device, const HyperNorm& op) : device_(device), op_(op), gates_(gates_of(op)) {}

  void operator()(const Extent& extent) const {
    ThreadPool& pool = device_.pool();
    if (extent.rows == 1) {
      float products[kMaxHyperGates];
      const float inverse_rms = update(0);
      pool.run(divide_up(gates_.count(), kTaskGates),
               [&](int task, int) { project(0, 1, task * kTaskGates, kTaskGates, products); });
      return finish(0, products, inverse_rms);
    }
    const int each = std::min(kMaxTaskRows, divide_up(extent.rows, pool.size()));
    pool.run(divide_up(extent.rows, each), [&](int task, int) {
      const int first = task * each, count = std::min(each, extent.rows - first);
      float products[kMaxTaskRows][kMaxHyperGates], inverse_rms[kMaxTaskRows];
      for (int i = 0; i < count; i++) inverse_rms[i] = update(first + i);
      if (op_.gates) project(first, count, 0, gates_.count(), products[0]);
      for (int i = 0; i < count; i++) finish(first + i, products[i], inverse_rms[i]);
    });
  }

 private:
  // Gives the inverse of the new streams' root mean square.
  float update(int row) const {
    const auto mix = OCTAVO_FOR_ISA(device_.isa(), mix_streams);
    const float squares = mix(op_.streams.row<float>(row), op_.input.row<float>(row),
                              op_.accumulate ? op_.mix.row<float>(row) : nullptr, op_.count, op_.input.width);
    return 1 / std::sqrt(squares / op_.streams.width + op_.epsilon);
  }

  void project(int first_row, int rows, int first_gate, int gates, float* products) const {
    const auto multiply = OCTAVO_FOR_ISA(device_.isa(), router_logits);
    multiply({op_.streams.row<float>(first_row), rows, op_.gates->fn.row<float>(first_gate),
              std::min(gates, gates_.count() - first_gate), op_.streams.width, products + first_gate, kMaxHyperGates});
  }

  void finish(int row, const float* products, float inverse_rms) const {
    float pre[kMaxStreams], *output = op_.output.row<float>(row);
    for (int i = 0; i < op_.count; i++) pre[i] = gates_.pre(products, inverse_rms, i);
    if (op_.gates) gates_.mix(products, inverse_rms, op_.mix.row<float>(row));
    OCTAVO_FOR_ISA(device_.isa(), weigh_rows)(output, op_.streams.row<float>(row), pre, op_.count, op_.input.width);
    OCTAVO_FOR_ISA(device_.isa(), normalize_row)(output, output, op_.weight.as<float>(), op_.epsilon, op_.input.width);
    if (op_.exact_output) std::memcpy(op_.exact_output->row<float>(row), output, op_.input.row_bytes);
  }

  Device& device_;
  HyperNorm op_;
  HyperGates gates_;
};

}  // namespace

Kernel prepare(Device& device, const HyperNorm& op) { return HyperNormKernel(device, op); }

}  // namespace octavo::cpu
