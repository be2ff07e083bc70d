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
  return {header.row_count,    header.output_count,
          header.longest,      static_cast<int>(seen / std::max(header.row_count, 1)),
          header.draft_passes, header.draft_count};
}

}  // namespace

StepRunner::StepRunner(Context& context, bool graphs)
    : context_(context), use_graphs_(graphs), overlap_(context), graphs_(context), profiler_(context) {
  for (Flight& flight : flights_) flight.done = context.create_event();
}

GraphReport StepRunner::capture_graphs(ProcessGroup& tp_group, std::span<const Program* const> programs) {
  for (const Program* program : programs) reserve_flights(*program);
  return use_graphs_ ? graphs_.capture(tp_group, programs) : GraphReport{};
}

void StepRunner::reserve(Staging& staging, size_t words) {
  if (words <= staging.capacity) return;
  void* larger = context_.allocate_pinned(words * sizeof(int32_t));
  if (staging.words) context_.release_pinned(staging.words);
  staging = {static_cast<int32_t*>(larger), words};
}

void StepRunner::reserve(Flight& flight, const Program& program) {
  reserve(flight.step, program.step->width);
  reserve(flight.masked, program.step->width);
  reserve(flight.results, program.results->width);
}

// Pinning memory can wait for the GPU, so it is done for every flight before the first is in the air.
void StepRunner::reserve_flights(const Program& program) {
  if (submitted_ != collected_) return;
  for (Flight& flight : flights_) reserve(flight, program);
}

void StepRunner::submit(const Program& program, std::span<const int32_t> step, bool profiled, Program::Part part) {
  reserve_flights(program);
  Flight& flight = flights_[submitted_ % std::size(flights_)];
  reserve(flight, program);
  flight.profiled = profiled;
  flight.result_words = header_of(step).result_words;
  enqueue(program, step, part, flight);
  submitted_++;
}

void StepRunner::resume(const Program& program, std::span<const int32_t> step) {
  enqueue(program, step, Program::Part::kSampler, flights_[(submitted_ - 1) % std::size(flights_)]);
}

void StepRunner::enqueue(const Program& program, std::span<const int32_t> step, Program::Part part, Flight& flight) {
  const bool resumes = part == Program::Part::kSampler;
  const CUstream stream = context_.stream();
  int32_t* staged = (resumes ? flight.masked : flight.step).words;
  std::ranges::copy(step, staged);
  OCTAVO_CUDA(cuMemcpyHtoDAsync, address(program.step->data), staged, step.size_bytes(), stream);
  if (flight.profiled && !resumes) profiler_.begin_step();
  profiler_.is_on = flight.profiled;
  launch(program, header_of(step), part);
  profiler_.is_on = false;
  if (part == Program::Part::kForward) return;
  if (flight.result_words > 0) {
    OCTAVO_CUDA(cuMemcpyDtoHAsync, flight.results.words, address(program.results->data),
                flight.result_words * sizeof(int32_t), stream);
  }
  OCTAVO_CUDA(cuEventRecord, flight.done, stream);
}

std::span<const int32_t> StepRunner::collect() {
  const Flight& flight = flights_[collected_++ % std::size(flights_)];
  OCTAVO_CUDA(cuEventSynchronize, flight.done);
  profiler_.times.clear();
  if (flight.profiled) profiler_.collect_step();
  return {flight.results.words, flight.result_words};
}

double StepRunner::time(const Program& program, const Extent& extent, const Buffer& sweep) {
  if (!ended_) {
    started_ = context_.create_event(CU_EVENT_DEFAULT);
    ended_ = context_.create_event(CU_EVENT_DEFAULT);
  }
  Graph graph;
  if (use_graphs_) check(capture_graph(context_, [&] { program.launch(extent); }, graph), "making a graph");
  const CUstream stream = context_.stream();
  const auto start = [&] {
    if (!graph) return program.launch(extent);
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
  const bool decoding = header.output_count == header.row_count && header.row_count <= kMaxDecodingRows;
  if (!decoding && header.row_count >= overlap_rows_) return overlap_.launch(program, exact_extent(header), part);
  if (!use_graphs_ || !decoding) return program.launch(exact_extent(header), part);
  graphs_.launch(program, header, part, profiler_.is_on);
}

}  // namespace octavo::cuda
