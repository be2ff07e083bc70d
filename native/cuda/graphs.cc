#include "native/cuda/graphs.h"

#include <algorithm>
#include <bit>

namespace octavo::cuda {
namespace {

// A step that stops before its sampler is queued while another runs, so past this size its launches are hidden, and
// graphs would only take memory from the cache.
constexpr int kMaxSplitGraphRows = 32;

int max_rows(const Program& program) {
  return std::min({kMaxDecodingRows, program.capacity.rows, program.capacity.outputs});
}

// Every size up to 8, where each row's experts show in the time; then four sizes to each doubling.
int padded_rows(const Program& program, int rows) {
  const int grain = std::max(1u, std::bit_floor(static_cast<unsigned>(rows)) / 4);
  return std::min((rows + grain - 1) / grain * grain, max_rows(program));
}

}  // namespace

CUresult capture_graph(Context& context, const std::function<void()>& launch, Graph& graph) {
  const Driver& calls = driver();
  CUgraph captured = nullptr;
  OCTAVO_CUDA(cuStreamBeginCapture, context.stream(), CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
  try {
    launch();
  } catch (...) {
    if (calls.cuStreamEndCapture(context.stream(), &captured) == CUDA_SUCCESS) calls.cuGraphDestroy(captured);
    throw;
  }
  if (const CUresult result = calls.cuStreamEndCapture(context.stream(), &captured)) return result;
  CUgraphExec executable;
  const CUresult result = calls.cuGraphInstantiateWithFlags(&executable, captured, 0);
  calls.cuGraphDestroy(captured);
  if (result != CUDA_SUCCESS) return result;
  graph.reset(executable);
  return calls.cuGraphUpload(executable, context.stream());
}

GraphReport DecodeGraphs::capture(ProcessGroup& tp_group, std::span<const Program* const> programs) {
  clear();
  // The smallest steps first, as they gain most from a graph.
  std::vector<Key> keys;
  for (int rows = 1; rows <= kMaxDecodingRows; rows++) {
    for (const Program* program : programs) {
      if (padded_rows(*program, rows) != rows) continue;
      keys.emplace_back(rows, Part::kWhole, program);
      if (rows <= kMaxSplitGraphRows)
        keys.insert(keys.end(), {{rows, Part::kForward, program}, {rows, Part::kSampler, program}});
      if (!program->draft_entries.empty()) keys.emplace_back(rows, Part::kDraftPass, program);
    }
  }
  GraphReport report{.wanted = static_cast<int>(keys.size())};
  for (const Key& key : keys) {
    Graph graph;
    const CUresult own = capture_graph(context_, [&] { launch_kernels(key); }, graph);
    // NCCL needs a call to be in a graph on every rank or on none.
    if (const auto result = static_cast<CUresult>(std::ranges::max(tp_group.exchange(own)))) {
      report.failure = name_of(result);
      break;
    }
    graphs_.emplace(key, std::move(graph));
    report.captured++;
  }
  context_.synchronize();
  return report;
}

void DecodeGraphs::launch(const Program& program, const StepHeader& header, Part part, bool eager) const {
  launch({padded_rows(program, header.row_count), part, &program}, eager);
  if (part == Part::kForward) return;
  for (int pass = 0; pass < header.draft_passes && !program.draft_entries.empty(); pass++) {
    launch({padded_rows(program, header.draft_count), Part::kDraftPass, &program}, eager);
  }
}

void DecodeGraphs::launch(const Key& key, bool eager) const {
  const auto found = graphs_.find(key);
  if (eager || found == graphs_.end()) return launch_kernels(key);
  OCTAVO_CUDA(cuGraphLaunch, found->second.get(), context_.stream());
}

void DecodeGraphs::launch_kernels(const Key& key) {
  const auto [rows, part, program] = key;
  for (const Program::Entry& entry : program->entries_of(part)) {
    entry.launch({rows, rows, program->capacity.longest});
  }
}

}  // namespace octavo::cuda
