#include "native/cuda/step_runner.h"

#include <algorithm>

#include "kernels/paging.h"

namespace octavo::cuda {
namespace {

// `header` starts a whole step.
Extent exact_extent(const StepHeader& header) {
  int64_t seen = 0;
  for (const StepRow& row : std::span(step_part<StepRow>(&header, header.rows_at), header.row_count)) {
    seen += row.position + 1;
  }
  Extent extent = extent_of(header);
  extent.mean_length = seen / std::max(header.row_count, 1);
  return extent;
}

}  // namespace

StepRunner::StepRunner(Context& context, const Tuning& tuning, bool graphs, bool has_peers)
    : context_(context),
      tuning_(tuning),
      use_graphs_(graphs),
      overlap_(context),
      graphs_(context, has_peers),
      profiler_(context) {
  for (StepSlot& slot : slots_) slot.done = context.create_event();
}

void StepRunner::launch(const Program& program, const Extent& extent) {
  const auto guard = dependent_launches(extent.rows);
  program.launch(extent);
}

GraphReport StepRunner::capture_graphs(ProcessGroup& tp_group, std::span<const Program* const> programs) {
  for (const Program* program : programs) reserve_slots(*program);
  const auto guard = dependent_launches(kMaxDecodingRows);
  return use_graphs_ ? graphs_.capture(tp_group, programs) : GraphReport{};
}

void StepRunner::reserve(StepSlot& slot, const Program& program) {
  context_.reserve(slot.step, program.step->width * sizeof(int32_t));
  context_.reserve(slot.masked, program.step->width * sizeof(int32_t));
  context_.reserve(slot.results, program.results->width * sizeof(int32_t));
}

// Pinning memory can wait for the GPU, so it is done for every slot while no step is in flight.
void StepRunner::reserve_slots(const Program& program) {
  if (submitted_ != collected_) return;
  for (StepSlot& slot : slots_) reserve(slot, program);
}

void StepRunner::submit(const Program& program, std::span<const int32_t> step, bool profiled, Program::Part part) {
  reserve_slots(program);
  StepSlot& slot = slots_[submitted_ % std::size(slots_)];
  reserve(slot, program);
  slot.profiled = profiled;
  slot.result_words = header_of(step).result_words;
  enqueue(program, step, part, slot);
  submitted_++;
}

void StepRunner::resume(const Program& program, std::span<const int32_t> step) {
  enqueue(program, step, Program::Part::kSampler, slots_[(submitted_ - 1) % std::size(slots_)]);
}

void StepRunner::enqueue(const Program& program, std::span<const int32_t> step, Program::Part part, StepSlot& slot) {
  const bool resumes = part == Program::Part::kSampler;
  const CUstream stream = context_.stream();
  auto* staged = static_cast<int32_t*>((resumes ? slot.masked : slot.step).data);
  std::ranges::copy(step, staged);
  OCTAVO_CUDA(cuMemcpyHtoDAsync, address(program.step->data), staged, step.size_bytes(), stream);
  if (slot.profiled && !resumes) profiler_.begin_step();
  profiler_.is_on = slot.profiled;
  launch(program, header_of(step), part);
  profiler_.is_on = false;
  if (part == Program::Part::kForward) return;
  if (slot.result_words > 0) {
    OCTAVO_CUDA(cuMemcpyDtoHAsync, slot.results.data, address(program.results->data),
                slot.result_words * sizeof(int32_t), stream);
  }
  OCTAVO_CUDA(cuEventRecord, slot.done, stream);
}

std::span<const int32_t> StepRunner::collect() {
  const StepSlot& slot = slots_[collected_++ % std::size(slots_)];
  OCTAVO_CUDA(cuEventSynchronize, slot.done);
  profiler_.times.clear();
  if (slot.profiled) profiler_.collect_step();
  return {static_cast<const int32_t*>(slot.results.data), slot.result_words};
}

double StepRunner::time(const Program& program, const Extent& extent, const Buffer& sweep) {
  if (!ended_) {
    started_ = context_.create_event(CU_EVENT_DEFAULT);
    ended_ = context_.create_event(CU_EVENT_DEFAULT);
  }
  Graph graph;
  if (use_graphs_) check(capture_graph(context_, [&] { launch(program, extent); }, graph), "making a graph");
  const CUstream stream = context_.stream();
  const auto start = [&] {
    if (!graph) return launch(program, extent);
    OCTAVO_CUDA(cuGraphLaunch, graph.get(), stream);
  };
  // The first run warms up. The sweep then keeps the GPU busy while the host queues the second.
  start();
  OCTAVO_CUDA(cuMemsetD8Async, address(sweep.data), 0, sweep.rows * sweep.row_bytes, stream);
  OCTAVO_CUDA(cuEventRecord, started_, stream);
  start();
  OCTAVO_CUDA(cuEventRecord, ended_, stream);
  context_.synchronize();
  float milliseconds;
  OCTAVO_CUDA(cuEventElapsedTime, &milliseconds, started_, ended_);
  return milliseconds / 1e3;
}

void StepRunner::launch(const Program& program, const StepHeader& header, Program::Part part) {
  // A longer step takes long enough to hide its launches.
  const bool decoding =
      header.output_count == header.row_count && header.row_count <= kMaxDecodingRows && header.gather_count == 0;
  if (!decoding && may_overlap_ && header.row_count >= tuning_.overlap_rows.value_or(INT_MAX))
    return overlap_.launch(program, exact_extent(header), part);
  const auto guard = dependent_launches(header.row_count);
  if (!use_graphs_ || !decoding) return program.launch(exact_extent(header), part);
  graphs_.launch(program, header, part, profiler_.is_on);
}

}  // namespace octavo::cuda
