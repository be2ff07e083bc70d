// Runs steps on a GPU: one copy in, graphs (or the plain launches), one copy out, and no waiting in between. A step
// that stops before its sampler is copied in again when it resumes.
#pragma once

#include "native/cuda/event_profiler.h"
#include "native/cuda/graphs.h"
#include "native/cuda/overlap.h"

namespace octavo::cuda {

class StepRunner {
 public:
  StepRunner(Context& context, const Tuning& tuning, bool graphs, bool has_peers);

  // On what the buffers hold, with no graph.
  void launch(const Program& program, const Extent& extent);

  GraphReport capture_graphs(ProcessGroup& tp_group, std::span<const Program* const> programs);
  void submit(const Program& program, std::span<const int32_t> step, bool profiled, Program::Part part);
  void resume(const Program& program, std::span<const int32_t> step);
  Profiler& profiler() { return profiler_; }
  std::span<const int32_t> collect();
  // See Backend::time.
  double time(const Program& program, const Extent& extent, const Buffer& sweep);
  void clear_graphs() { graphs_.clear(); }
  // For operations that wait on the host between their launches.
  void disable_graphs() { use_graphs_ = false; }
  // The tuning turns these two on, where they are allowed.
  void allow_overlap() { may_overlap_ = true; }
  void forbid_dependent_launch() { may_launch_early_ = false; }

 private:
  struct StepSlot {
    // `masked` is the step again, as `resume` has it. The first copy may not have been read by then.
    PinnedBuffer step, masked, results;
    size_t result_words = 0;
    CUevent done = nullptr;
    bool profiled = false;
  };

  void reserve(StepSlot& slot, const Program& program);
  void reserve_slots(const Program& program);
  void enqueue(const Program& program, std::span<const int32_t> step, Program::Part part, StepSlot& slot);
  void launch(const Program& program, const StepHeader& header, Program::Part part);
  // A longer step hides its gaps, and blocks that had started early would keep the side stream's out.
  Context::DependentLaunchGuard dependent_launches(int rows) {
    return {context_, may_launch_early_ && tuning_.dependent_launch && rows <= kMaxDecodingRows};
  }

  Context& context_;
  const Tuning& tuning_;
  bool use_graphs_, may_overlap_ = false, may_launch_early_ = true;
  Overlap overlap_;
  DecodeGraphs graphs_;
  EventProfiler profiler_;
  StepSlot slots_[Backend::kStepsInFlight];
  CUevent started_ = nullptr, ended_ = nullptr;
  size_t submitted_ = 0, collected_ = 0;
};

}  // namespace octavo::cuda
