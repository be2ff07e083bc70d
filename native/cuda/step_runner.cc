#include "native/cuda/step_runner.h"

#include <algorithm>
#include <bit>
#include <memory>

#include "kernels/paging.h"

namespace octavo::cuda {
namespace {

// Every size up to 8, where each row's experts show in the time; then four sizes to each doubling.
int bucket_for(int rows) {
  const int grain = std::max(1u, std::bit_floor(static_cast<unsigned>(rows)) / 4);
  return (rows + grain - 1) / grain * grain;
}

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

StepRunner::StepRunner(Context& context, bool graphs) : context_(context), use_graphs_(graphs), overlap_(context) {
  for (Flight& flight : flights_) flight.done = context.create_event();
}

StepRunner::~StepRunner() { forget_graphs(); }

void StepRunner::forget_graphs() {
  for (const auto& [key, graph] : graphs_) driver().cuGraphExecDestroy(graph);
  graphs_.clear();
}

void StepRunner::reserve(Staging& staging, size_t words) {
  if (words <= staging.capacity) return;
  void* larger = context_.allocate_pinned(words * sizeof(int32_t));
  if (staging.words) context_.release_pinned(staging.words);
  staging = {static_cast<int32_t*>(larger), words};
}

void StepRunner::submit(const Program& program, std::span<const int32_t> step) {
  // Pinning memory can wait for the GPU, so do it for every flight before the first is in the air.
  if (submitted_ == collected_) {
    for (Flight& flight : flights_) {
      reserve(flight.step, program.step->width);
      reserve(flight.results, program.results->width);
    }
  }
  Flight& flight = flights_[submitted_ % std::size(flights_)];
  reserve(flight.step, program.step->width);
  reserve(flight.results, program.results->width);

  const StepHeader& header = header_of(step);
  const CUstream stream = context_.stream();
  std::ranges::copy(step, flight.step.words);
  OCTAVO_CUDA(cuMemcpyHtoDAsync, address(program.step->data), flight.step.words, step.size_bytes(), stream);
  launch(program, header);
  flight.result_words = header.result_words;
  if (flight.result_words > 0) {
    OCTAVO_CUDA(cuMemcpyDtoHAsync, flight.results.words, address(program.results->data),
                flight.result_words * sizeof(int32_t), stream);
  }
  OCTAVO_CUDA(cuEventRecord, flight.done, stream);
  submitted_++;
}

std::span<const int32_t> StepRunner::collect() {
  const Flight& flight = flights_[collected_++ % std::size(flights_)];
  OCTAVO_CUDA(cuEventSynchronize, flight.done);
  return {flight.results.words, flight.result_words};
}

double StepRunner::time(const Program& program, const Extent& extent, const Buffer& sweep) {
  if (!ended_) {
    started_ = context_.create_event(CU_EVENT_DEFAULT);
    ended_ = context_.create_event(CU_EVENT_DEFAULT);
  }
  const auto destroy = [](CUgraphExec graph) { driver().cuGraphExecDestroy(graph); };
  const std::unique_ptr<CUgraphExec_st, decltype(destroy)> graph(use_graphs_ ? capture(program, extent) : nullptr);
  const CUstream stream = context_.stream();
  const auto start = [&] {
    if (!graph) return program.launch(extent);
    OCTAVO_CUDA(cuGraphLaunch, graph.get(), stream);
  };
  // A graph's first launch also uploads it. The sweep then keeps the GPU busy while the host queues the second.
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

void StepRunner::launch(const Program& program, const StepHeader& header) {
  // A longer step takes long enough to hide its launches.
  const bool decoding = header.output_count == header.row_count && header.row_count <= kMostDecodingRows;
  if (!decoding && header.row_count >= overlap_rows_) return overlap_.launch(program, exact_extent(header));
  if (!use_graphs_ || !decoding) return program.launch(exact_extent(header));
  const int rows = std::min({bucket_for(header.row_count), program.capacity.rows, program.capacity.outputs});
  // A lookup is the same launch however many drafts it makes.
  const int passes = program.looks_up ? 0 : header.draft_passes, longest = program.capacity.longest;
  const int drafts = passes > 0 ? std::min(bucket_for(header.draft_count), rows) : 0;
  const GraphKey key{&program, rows, passes, drafts};
  auto found = graphs_.find(key);
  if (found == graphs_.end()) {
    const CUgraphExec graph = capture(program, {rows, rows, longest, longest, passes, drafts});
    found = graphs_.emplace(key, graph).first;
  }
  OCTAVO_CUDA(cuGraphLaunch, found->second, context_.stream());
}

CUgraphExec StepRunner::capture(const Program& program, const Extent& extent) {
  CUgraph graph = nullptr;
  OCTAVO_CUDA(cuStreamBeginCapture, context_.stream(), CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
  try {
    program.launch(extent);
  } catch (...) {
    if (driver().cuStreamEndCapture(context_.stream(), &graph) == CUDA_SUCCESS) driver().cuGraphDestroy(graph);
    throw;
  }
  OCTAVO_CUDA(cuStreamEndCapture, context_.stream(), &graph);
  CUgraphExec executable;
  const CUresult result = driver().cuGraphInstantiateWithFlags(&executable, graph, 0);
  driver().cuGraphDestroy(graph);
  check(result, "cuGraphInstantiateWithFlags");
  return executable;
}

}  // namespace octavo::cuda
