#include <algorithm>

#include "driver/stream.h"
#include "timing/log.h"
#include "watch/counters.h"

using namespace emulator;

struct CUevent_st {
  Context* context;
  bool timed;
  Mark mark;
  std::shared_ptr<u64> nanoseconds;
  std::shared_ptr<Capture> capture;  // where it was last recorded, if in one
  Frontier frontier;
};

namespace {

void forbid_captured(const CUevent_st& event, const char* caller) {
  if (event.capture)
    break_capture(*event.capture, CUDA_ERROR_CAPTURED_EVENT,
                  format("%s was called on an event recorded during capture", caller));
}

void log_event(const char* kind, const Stream& stream, const CUevent_st& event) {
  if (const auto timed = timed_call(stream.context->device, &stream))
    log_timing(*timed, kind, format(R"("event":"%p","timed":%s)", &event, event.timed ? "true" : "false"));
}

void join_capture(Stream& stream, const CUevent_st& event) {
  Capture& capture = *event.capture;
  if (capture.ended) refuse(CUDA_ERROR_STREAM_CAPTURE_ISOLATION, "the event belongs to a capture that has ended");
  if (stream.capture && stream.capture != event.capture) break_capture(capture, CUDA_ERROR_STREAM_CAPTURE_MERGE, "");
  stream.capture = event.capture;
  Frontier& frontier = capture.frontiers[&stream];
  for (const auto& [other, nodes] : event.frontier) frontier[other] = std::max(frontier[other], nodes);
}

}  // namespace

CUresult cuEventCreate(CUevent* event, unsigned flags) {
  return call([&] { *event = new CUevent_st{&current_context(), !(flags & CU_EVENT_DISABLE_TIMING), {}, {}, {}, {}}; });
}

CUresult cuEventDestroy(CUevent event) {
  return call([&] { delete event; });
}

CUresult cuEventRecord(CUevent event, CUstream handle) {
  return call([&] {
    Stream& stream = stream_of(handle);
    if (event->context != stream.context) refuse(CUDA_ERROR_INVALID_HANDLE, "the event belongs to another context");
    log_event("record", stream, *event);
    event->capture = stream.capture;
    if (stream.capture) return void(event->frontier = stream.capture->frontiers[&stream]);
    submit(stream, [time = event->nanoseconds = std::make_shared<u64>()] { *time = monotonic_nanoseconds(); });
    event->mark = stream.end();
  });
}

CUresult cuEventSynchronize(CUevent event) {
  return call([&] {
    forbid_captured(*event, "cuEventSynchronize");
    count_call("synchronization", event->context->device);
    await(Mark(event->mark));
    check_health(*event->context);
  });
}

CUresult cuEventQuery(CUevent event) {
  return call([&] {
    forbid_captured(*event, "cuEventQuery");
    check_health(*event->context);
    if (!event->mark.reached()) refuse(CUDA_ERROR_NOT_READY, "");
  });
}

CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
  return call([&] {
    for (const CUevent event : {start, end}) {
      forbid_captured(*event, "cuEventElapsedTime");
      if (!event->timed || !event->nanoseconds) refuse(CUDA_ERROR_INVALID_HANDLE, "the event has recorded no time");
      if (!event->mark.reached()) refuse(CUDA_ERROR_NOT_READY, "");
    }
    *milliseconds = i64(*end->nanoseconds - *start->nanoseconds) * 1e-6;
  });
}

CUresult cuStreamWaitEvent(CUstream handle, CUevent event, unsigned) {
  return call([&] {
    Stream& stream = stream_of(handle);
    log_event("wait", stream, *event);
    if (event->capture) return join_capture(stream, *event);
    if (stream.capture && event->mark.progress)
      break_capture(*stream.capture, CUDA_ERROR_STREAM_CAPTURE_ISOLATION,
                    "a capturing stream waits for an event recorded outside the capture");
    submit_wait(stream, event->mark);
  });
}
