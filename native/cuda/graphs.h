// The CUDA graphs of decoding steps: at each padded number of rows, one for a program's entries and one for its draft
// pass, and for small steps one for each side of the sampler. The smallest have another of each for long contexts. All
// are captured before the first step, so their number is fixed and no step waits for one.
#pragma once

#include <functional>
#include <map>
#include <tuple>

#include "native/cuda/context.h"
#include "native/distributed/process_group.h"
#include "native/program/backend.h"

namespace octavo::cuda {

struct GraphDeleter {
  void operator()(CUgraphExec graph) const { driver().cuGraphExecDestroy(graph); }
};
using Graph = std::unique_ptr<CUgraphExec_st, GraphDeleter>;

// Captures what `launch` queues, and uploads it. What `launch` throws is passed on; the driver's refusal is returned.
CUresult capture_graph(Context& context, const std::function<void()>& launch, Graph& graph);

class DecodeGraphs {
 public:
  DecodeGraphs(Context& context, bool has_peers) : context_(context), has_peers_(has_peers) {}

  // See Backend::capture_graphs.
  GraphReport capture(ProcessGroup& tp_group, std::span<const Program* const> programs);
  void clear() { graphs_.clear(); }
  // A part that has no graph is launched kernel by kernel, with the same padding. So are all, if `eager`.
  void launch(const Program& program, const StepHeader& header, Program::Part part, bool eager) const;

 private:
  using Part = Program::Part;
  // The padded number of rows, and the bound on their positions.
  using Key = std::tuple<int, int, Part, const Program*>;

  Key key_for(const Program& program, int rows, int longest, Part part) const;

  static void launch_kernels(const Key& key);
  void launch(const Key& key, bool eager) const;

  Context& context_;
  bool has_peers_;
  std::map<Key, Graph> graphs_;
};

}  // namespace octavo::cuda
