#include "native/cuda/graphs.h"

#include <algorithm>
#include <bit>
#include <set>

#include "native/program/attention.h"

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

DecodeGraphs::Key DecodeGraphs::key_for(const Program& program, int rows, int longest, Part part) const {
  rows = padded_rows(program, rows);
  const bool is_short =
      has_peers_ && rows < kMinSharedDecodingRows && part != Part::kSampler && longest <= program.long_context;
  return {rows, std::min(program.capacity.longest, is_short ? program.long_context : INT_MAX), part, &program};
}

GraphReport DecodeGraphs::capture(ProcessGroup& tp_group, std::span<const Program* const> programs) {
  clear();
  // The smallest steps first, as they gain most from a graph.
  std::vector<Key> keys;
  for (int rows = 1; rows <= kMaxDecodingRows; rows++) {
    for (const Program* program : programs) {
      if (padded_rows(*program, rows) != rows) continue;
      std::vector parts{Part::kWhole};
      if (rows <= kMaxSplitGraphRows) parts.insert(parts.end(), {Part::kForward, Part::kSampler});
      if (!program->draft_entries.empty()) parts.push_back(Part::kDraftPass);
      for (const Part part : parts) {
        for (const Key& key : std::set{key_for(*program, rows, 0, part), key_for(*program, rows, INT_MAX, part)})
          keys.push_back(key);
      }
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
  launch(key_for(program, header.row_count, header.longest, part), eager);
  if (part == Part::kForward) return;
  for (int pass = 0; pass < header.draft_passes && !program.draft_entries.empty(); pass++) {
    launch(key_for(program, header.draft_count, header.longest, Part::kDraftPass), eager);
  }
}

void DecodeGraphs::launch(const Key& key, bool eager) const {
  const auto found = graphs_.find(key);
  if (eager || found == graphs_.end()) return launch_kernels(key);
  OCTAVO_CUDA(cuGraphLaunch, found->second.get(), context_.stream());
}

void DecodeGraphs::launch_kernels(const Key& key) {
  const auto [rows, longest, part, program] = key;
  for (const Program::Entry& entry : program->entries_of(part)) {
    entry.launch({rows, rows, longest});
  }
}

}  // namespace octavo::cuda
