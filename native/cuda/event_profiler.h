// Times operations on the GPU's own clock, with an event before and after each, and moves the times to the host's
// clock.
#pragma once

#include <deque>

#include "native/cuda/context.h"
#include "native/program/profiler.h"

namespace octavo::cuda {

class EventProfiler final : public Profiler {
 public:
  explicit EventProfiler(Context& context) : context_(context) {}

  // Before the launches of a profiled step.
  void begin_step();
  // Fills `times` for the oldest profiled step, which has ended.
  void collect_step();

  void begin(const std::string& name) override;
  void end() override;

 private:
  struct Span {
    const std::string* name;
    CUevent start, end;
    bool on_side_stream;
  };
  struct Step {
    // An event whose time on the host is known.
    CUevent origin;
    double origin_time;
    std::vector<Span> spans;
  };

  CUevent record();

  Context& context_;
  std::deque<Step> steps_;
  std::vector<CUevent> spare_events_;
};

}  // namespace octavo::cuda
