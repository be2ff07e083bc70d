#include "driver/stream.h"

#include <algorithm>
#include <thread>
#include <utility>

#include "watch/counters.h"

namespace emulator {
namespace {

thread_local bool task_is_launch_only = false;

void work(Stream* stream) {
  lock_driver();
  while (!stream->closed || !stream->tasks.empty()) {
    if (stream->tasks.empty()) {
      await_announcement();
      continue;
    }
    const Task task = std::move(stream->tasks.front());
    stream->tasks.pop_front();
    unlock_driver();
    try {
      if (!stream->context->failed) task();
      lock_driver();
    } catch (const Fault& fault) {
      lock_driver();
      poison(*stream->context, fault);
    }
    ++stream->progress->completed;
    announce();
  }
  std::erase(stream->context->streams, stream);
  delete stream;
  unlock_driver();
}

void enqueue(Stream& stream, Task task) {
  stream.tasks.push_back(std::move(task));
  ++stream.progress->submitted;
  if (!std::exchange(stream.started, true)) std::thread(work, &stream).detach();
  announce();
}

// The streams whose earlier work comes before this one's next.
std::vector<Stream*> implicit_predecessors(Stream& stream) {
  std::vector<Stream*> found;
  const std::vector<Stream*>& all = stream.context->streams;
  for (Stream* other : all) {
    if (other == &stream || !other->blocking || !stream.blocking || (other != all[0] && &stream != all[0])) continue;
    if (other->capture)
      break_capture(*other->capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
                    "the default stream was used while a blocking stream is capturing");
    found.push_back(other);
  }
  return found;
}

}  // namespace

Stream& open_stream(Context& context, bool blocking) {
  Stream& stream = *context.streams.emplace_back(new Stream);
  stream.context = &context;
  stream.blocking = blocking;
  return stream;
}

void close_stream(Stream& stream) {
  stream.closed = true;
  if (stream.end().reached()) std::erase(stream.context->streams, &stream);
  if (stream.started)
    announce();
  else
    delete &stream;
}

Stream& stream_of(CUstream handle) {
  const std::vector<Stream*>& streams = any_current_context().streams;
  if (!handle || handle == CU_STREAM_LEGACY || handle == CU_STREAM_PER_THREAD) return *streams[0];
  if (!std::count(streams.begin(), streams.end(), handle) || handle->closed)
    refuse(CUDA_ERROR_INVALID_HANDLE, "the stream does not belong to the current context");
  return *handle;
}

void submit(Stream& stream, Task task) {
  check_health(*stream.context);
  if (Capture* capture = stream.capture.get()) {
    if (capture->invalidated) refuse(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "");
    capture->nodes.push_back(std::move(task));
    ++capture->frontiers[&stream][&stream];
    return;
  }
  for (Stream* other : implicit_predecessors(stream)) submit_wait(stream, other->end());
  enqueue(stream, [task = std::move(task), launch_only = is_launch_only()] {
    task_is_launch_only = launch_only;
    task();
  });
}

bool skips_work() { return task_is_launch_only; }

void submit_wait(Stream& stream, Mark mark) {
  if (mark.reached()) return;
  enqueue(stream, [mark] {
    const DriverLock lock;
    await(mark);
  });
}

void await(const Mark& mark) {
  while (!mark.reached()) await_announcement();
}

void drain(Context& context) {
  std::vector<Mark> marks;
  for (const Stream* stream : context.streams) marks.push_back(stream->end());
  for (const Mark& mark : marks) await(mark);
}

void synchronize(Stream& stream, const char* caller) {
  forbid_in_capture(stream, caller);
  count_call("synchronization", stream.context->device);
  Context& context = *stream.context;
  std::vector<Mark> marks{stream.end()};
  for (const Stream* other : implicit_predecessors(stream)) marks.push_back(other->end());
  for (const Mark& mark : marks) await(mark);
  check_health(context);
}

void synchronize(Context& context, const char* caller) {
  for (Stream* stream : context.streams) forbid_in_capture(*stream, caller);
  count_call("synchronization", context.device);
  drain(context);
  check_health(context);
}

}  // namespace emulator

using namespace emulator;

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
  return call([&] { *stream = &open_stream(current_context(), !(flags & CU_STREAM_NON_BLOCKING)); });
}

CUresult cuStreamCreateWithPriority(CUstream* stream, unsigned flags, int) { return cuStreamCreate(stream, flags); }

CUresult cuStreamSetAttribute(CUstream stream, CUstreamAttrID attribute, const CUstreamAttrValue* value) {
  return call([&] {
    require(attribute == CU_STREAM_ATTRIBUTE_MEM_SYNC_DOMAIN, "the virtual GPU lacks this stream attribute");
    stream_of(stream).remote_domain = value->memSyncDomain == CU_LAUNCH_MEM_SYNC_DOMAIN_REMOTE;
  });
}

CUresult cuCtxGetStreamPriorityRange(int* least, int* greatest) {
  if (least) *least = 0;
  if (greatest) *greatest = -5;
  return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream handle) {
  return call([&] {
    Stream& stream = stream_of(handle);
    require(&stream != stream.context->streams[0], "the default stream cannot be destroyed");
    close_stream(stream);
  });
}

CUresult cuStreamSynchronize(CUstream stream) {
  return call([&] { synchronize(stream_of(stream), "cuStreamSynchronize"); });
}

CUresult cuStreamQuery(CUstream handle) {
  return call([&] {
    Stream& stream = stream_of(handle);
    forbid_in_capture(stream, "cuStreamQuery");
    check_health(*stream.context);
    if (!stream.end().reached()) refuse(CUDA_ERROR_NOT_READY, "");
  });
}

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void* data) {
  return call([&] {
    submit(stream_of(stream), [=] {
      if (!skips_work()) function(data);
    });
  });
}
