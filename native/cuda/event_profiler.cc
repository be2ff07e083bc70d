#include "native/cuda/event_profiler.h"

namespace octavo::cuda {
namespace {

double microseconds_between(CUevent earlier, CUevent later) {
  float milliseconds;
  OCTAVO_CUDA(cuEventElapsedTime, &milliseconds, earlier, later);
  return 1e3 * milliseconds;
}

}  // namespace

CUevent EventProfiler::record() {
  if (spare_events_.empty()) spare_events_.push_back(context_.create_event(CU_EVENT_DEFAULT));
  const CUevent event = spare_events_.back();
  spare_events_.pop_back();
  OCTAVO_CUDA(cuEventRecord, event, context_.stream());
  return event;
}

// Waiting for the origin would leave the GPU idle, so a step that is queued behind another takes its time from that
// one.
void EventProfiler::begin_step() {
  const CUevent origin = record();
  if (steps_.empty()) OCTAVO_CUDA(cuEventSynchronize, origin);
  steps_.push_back({origin, microseconds_now(), {}});
}

void EventProfiler::begin(const std::string& name) {
  steps_.back().spans.push_back({&name, record(), nullptr, context_.on_side_stream()});
}

void EventProfiler::end() { steps_.back().spans.back().end = record(); }

void EventProfiler::collect_step() {
  const Step step = std::move(steps_.front());
  steps_.pop_front();
  const auto time_of = [&](CUevent event) { return step.origin_time + microseconds_between(step.origin, event); };
  for (const Span& span : step.spans) {
    times.push_back({span.name, time_of(span.start), time_of(span.end), span.on_side_stream});
    spare_events_.insert(spare_events_.end(), {span.start, span.end});
  }
  if (!steps_.empty()) {
    OCTAVO_CUDA(cuEventSynchronize, steps_.front().origin);
    steps_.front().origin_time = time_of(steps_.front().origin);
  }
  spare_events_.push_back(step.origin);
}

}  // namespace octavo::cuda
