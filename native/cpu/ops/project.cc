// A task is a slice of one weight's rows, times all the step's rows.
#include "native/cpu/ops.h"
#include "native/cpu/ops/products.h"

namespace octavo::cpu {
namespace {

struct SlicedPart {
  PackedMatrix weight;
  Buffer output;
  Slices slices;
};

}  // namespace

Kernel prepare(Device& device, const Project& op) {
  size_t total_bytes = 0;
  for (const Project::Part& part : op.parts) total_bytes += packed_bytes(device, part.weight);
  std::vector<SlicedPart> parts;
  int tasks = 0;
  bool rounds = false;
  for (const Project::Part& part : op.parts) {
    const PackedMatrix weight(device, part.weight);
    parts.push_back({weight, part.output, weight.slices(device.pool(), total_bytes)});
    tasks += parts.back().slices.count();
    rounds |= weight.takes_rounded();
  }
  if (rounds) device.reserve_scratch(std::min(op.input.rows, kRowsAtOnce) * rounded_bytes(op.input.width));

  return [&device, op, parts, tasks, rounds](const Extent& extent) {
    for (int first = 0; first < op.rows(extent); first += kRowsAtOnce) {
      const int count = std::min(kRowsAtOnce, op.rows(extent) - first);
      const Rows floats = rows_from(op.input, first);
      const Rows rounded = rounds ? round_rows(device, floats, count, op.input.width, device.scratch()) : floats;
      device.pool().run(tasks, [&](int task, int) {
        const SlicedPart* part = parts.data();
        for (; task >= part->slices.count(); part++) task -= part->slices.count();
        const Range rows = part->slices[task];
        const Rows input = part->weight.takes_rounded() ? rounded : floats;
        part->weight.multiply(
            0, rows, count, [&](int i) { return Binding{input[i], part->output.row<float>(first + i) + rows.first}; });
      });
    }
  };
}

// A task is one head and one batch of rows. No other task reads its input, so it does the rounding itself.
Kernel prepare(Device& device, const ProjectHeads& op) {
  const PackedMatrix weight(device, op.weight);
  const size_t row_bytes = rounded_bytes(weight.cols()), thread_bytes = Product::kMaxInputs * row_bytes;
  if (weight.takes_rounded()) device.reserve_scratch(device.pool().size() * thread_bytes);
  const auto round = OCTAVO_FOR_ISA(device.isa(), round_runs);

  return [=, &device](const Extent& extent) {
    const Slices batches = even_slices(extent.rows, Product::kMaxInputs);
    device.pool().run(op.weight.groups * batches.count(), [&](int task, int thread) {
      const int head = task / batches.count();
      const Range batch = batches[task % batches.count()];
      weight.multiply(head, {0, weight.rows()}, batch.size(), [&](int i) {
        const float* input = op.input.row<float>(batch.first + i) + head * weight.cols();
        float* output = op.output.row<float>(batch.first + i) + head * weight.rows();
        if (!weight.takes_rounded()) return Binding{input, output};
        RoundedRun* runs = Rows{device.scratch() + thread * thread_bytes, row_bytes}.runs(i);
        round(input, weight.cols(), runs);
        return Binding{runs, output};
      });
    });
  };
}

}  // namespace octavo::cpu
