// A task is a slice of one weight's rows, times all the step's rows.
#include "generated/cpu_ops.h"
#include "native/cpu/ops/matmul_plan.h"
#include "native/program/matmul_parts.h"

namespace octavo::cpu {
namespace {

struct SlicedPart {
  PackedMatrix weight;
  Buffer output;
  Slices slices;
};

Kernel prepare_one_input(Device& device, const Matmul& op) {
  const ActivationFormat format = ActivationFormat::of(device, op.precise.value_or(false));
  size_t total_bytes = 0;
  for (const Matmul::Part& part : op.parts) total_bytes += device.matrix_bytes(part.weight);
  std::vector<SlicedPart> parts;
  int tasks = 0;
  bool needs_runs = false;
  for (const Matmul::Part& part : op.parts) {
    const PackedMatrix weight(device, part.weight, format);
    parts.push_back({weight, part.output, weight.slices(device.pool(), total_bytes)});
    tasks += parts.back().slices.count();
    needs_runs |= weight.takes_runs();
  }
  if (needs_runs) device.reserve_scratch(std::min(op.input.rows, kRowsAtOnce) * format.bytes(op.input.width));

  return [&device, op, format, parts, tasks, needs_runs](const Extent& extent) {
    for (int first = 0; first < extent.rows; first += kRowsAtOnce) {
      const int count = std::min(kRowsAtOnce, extent.rows - first);
      const Rows floats = rows_from(op.input, first);
      const Rows runs = needs_runs ? runs_in_scratch(device, format, floats, count, op.input.width) : floats;
      device.pool().run(tasks, [&](int task, int) {
        const SlicedPart* part = parts.data();
        for (; task >= part->slices.count(); part++) task -= part->slices.count();
        const Range rows = part->slices[task];
        const Rows input = part->weight.takes_runs() ? runs : floats;
        part->weight.multiply(
            0, rows, count, [&](int i) { return Binding{input[i], part->output.row<float>(first + i) + rows.first}; });
      });
    }
  };
}

}  // namespace

Kernel prepare(Device& device, const Matmul& op) {
  std::vector<Kernel> kernels;
  for (const Matmul& its : split_by_input(op)) kernels.push_back(prepare_one_input(device, its));
  return [kernels](const Extent& extent) {
    for (const Kernel& kernel : kernels) kernel(extent);
  };
}

// A task is one head and one batch of rows. No other task reads its input, so it makes the runs itself.
Kernel prepare(Device& device, const BatchedMatmul& op) {
  const ActivationFormat format = ActivationFormat::of(device, true);
  const PackedMatrix weight(device, op.weight, format);
  const size_t row_bytes = weight.input_bytes(), thread_bytes = MatmulArgs::kMaxInputs * row_bytes;
  if (weight.takes_runs()) device.reserve_scratch(device.pool().size() * thread_bytes);

  return [=, &device](const Extent& extent) {
    const Slices batches = even_slices(extent.rows, MatmulArgs::kMaxInputs);
    device.pool().run(op.weight.groups * batches.count(), [&](int task, int thread) {
      const int head = task / batches.count();
      const Range batch = batches[task % batches.count()];
      weight.multiply(head, {0, weight.rows()}, batch.size(), [&](int i) {
        const float* input = op.input.row<float>(batch.first + i) + head * weight.cols();
        float* output = op.output.row<float>(batch.first + i) + head * weight.rows();
        if (!weight.takes_runs()) return Binding{input, output};
        uint8_t* runs = device.scratch() + thread * thread_bytes + i * row_bytes;
        format.make(input, weight.cols(), runs);
        return Binding{runs, output};
      });
    });
  };
}

}  // namespace octavo::cpu
