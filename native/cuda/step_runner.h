// Runs steps on a GPU: one copy in, graphs (or the plain launches), one copy out, and no waiting in between. A step
// that stops before its sampler is copied in again when it resumes.
#pragma once

#include "native/cuda/event_profiler.h"
#include "native/cuda/graphs.h"
#include "native/cuda/overlap.h"

namespace octavo::cuda {

class StepRunner {
 public:
  StepRunner(Context& context, bool graphs);

  GraphReport capture_graphs(ProcessGroup& tp_group, std::span<const Program* const> programs);
  void submit(const Program& program, std::span<const int32_t> step, bool profiled, Program::Part part);
  void resume(const Program& program, std::span<const int32_t> step);
  Profiler& profiler() { return profiler_; }
  std::span<const int32_t> collect();
  // See Backend::time.
  double time(const Program& program, const Extent& extent, const Buffer& sweep);
  void clear_graphs() { graphs_.clear(); }
  void disable_graphs() { use_graphs_ = false; }
  // Steps of this many rows or more run in halves, unless they only decode.
  void overlap_from(int rows) { overlap_rows_ = rows; }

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

  Context& context_;
  bool use_graphs_;
  Overlap overlap_;
  int overlap_rows_ = INT_MAX;
  DecodeGraphs graphs_;
  EventProfiler profiler_;
  StepSlot slots_[Backend::kStepsInFlight];
  CUevent started_ = nullptr, ended_ = nullptr;
  size_t submitted_ = 0, collected_ = 0;
};

}  // namespace octavo::cuda
