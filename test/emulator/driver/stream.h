// Streams, each with a thread that runs its work in order, and the capture of their work into graphs.
#pragma once

#include <deque>
#include <map>

#include "driver/driver.h"

namespace emulator {

// Runs without the driver's lock, and may throw a Fault.
using Task = std::function<void()>;

struct Progress {
  u64 submitted = 0, completed = 0;
};

// A point in a stream's work.
struct Mark {
  std::shared_ptr<Progress> progress;
  u64 position = 0;
  bool reached() const { return !progress || progress->completed >= position; }
};

// For each stream in a capture, how many of its nodes come before some point.
using Frontier = std::map<CUstream, u64>;

// A graph runs its nodes one by one in the order of capture, which respects every dependency.
struct Capture {
  CUstream origin;
  CUstreamCaptureMode mode;
  const void* thread;
  bool invalidated = false, ended = false;
  std::vector<Task> nodes;
  std::map<CUstream, Frontier> frontiers;
  CUgraph graph;
};

}  // namespace emulator

struct CUstream_st {
  emulator::Context* context;
  bool blocking;  // it and the default stream wait for each other
  bool started = false, closed = false;
  bool remote_domain = false;
  std::deque<emulator::Task> tasks;
  std::shared_ptr<emulator::Progress> progress = std::make_shared<emulator::Progress>();
  std::shared_ptr<emulator::Capture> capture;

  emulator::Mark end() const { return {progress, progress->submitted}; }
};

namespace emulator {

using Stream = CUstream_st;

Stream& open_stream(Context& context, bool blocking);
// Work already queued still runs.
void close_stream(Stream& stream);
Stream& stream_of(CUstream handle);

// Within a task: whether it was queued in launch-only mode. A graph's nodes follow its launch, not its capture.
bool skips_work();

// Queues a task, or captures it.
void submit(Stream& stream, Task task);
void submit_wait(Stream& stream, Mark mark);

void await(const Mark& mark);
void drain(Context& context);
// Waits on the host's behalf, and throws any error that the work met.
void synchronize(Stream& stream, const char* caller);
void synchronize(Context& context, const char* caller);

// Each of these invalidates the capture and throws, where there is one.
[[noreturn]] void break_capture(Capture& capture, CUresult code, const std::string& message);
void forbid_in_capture(Stream& stream, const char* caller);
// For calls that CUDA regards as unsafe during any capture that is not relaxed.
void forbid_in_any_capture(const char* caller);

}  // namespace emulator
