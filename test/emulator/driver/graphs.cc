// Stream capture, with CUDA's rules on what may happen during it, and graphs.
#include "driver/stream.h"
#include "watch/counters.h"

using namespace emulator;

using Nodes = std::shared_ptr<const std::vector<Task>>;

// Its destructor is called when the last graph that retains it has gone.
struct CUuserObject_st {
  std::shared_ptr<void> reference;
};

struct CUgraph_st {
  Nodes nodes;
  std::vector<std::shared_ptr<void>> retained;
};

struct CUgraphExec_st {
  CUgraph_st graph;
  Context* context;
  u64 bytes;
};

namespace {

// What the driver takes of the device's memory for each node of an executable graph.
constexpr u64 kNodeBytes = 10000;

auto& open_captures = *new std::vector<std::shared_ptr<Capture>>;
thread_local const char this_thread = 0;

}  // namespace

void emulator::break_capture(Capture& capture, CUresult code, const std::string& message) {
  capture.invalidated = true;
  refuse(code, message);
}

void emulator::forbid_in_capture(Stream& stream, const char* caller) {
  if (stream.capture)
    break_capture(*stream.capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                  format("%s is not permitted during graph capture", caller));
}

void emulator::forbid_in_any_capture(const char* caller) {
  for (const std::shared_ptr<Capture>& capture : open_captures)
    if (capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL ||
        (capture->mode == CU_STREAM_CAPTURE_MODE_THREAD_LOCAL && capture->thread == &this_thread))
      forbid_in_capture(*capture->origin, caller);
}

CUresult cuStreamBeginCapture(CUstream handle, CUstreamCaptureMode mode) {
  return call([&] {
    Stream& stream = stream_of(handle);
    if (&stream == current_context().streams[0])
      refuse(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "the default stream cannot be captured");
    if (stream.capture) refuse(CUDA_ERROR_ILLEGAL_STATE, "the stream is capturing already");
    stream.capture =
        open_captures.emplace_back(new Capture{&stream, mode, &this_thread, false, false, {}, {}, new CUgraph_st});
    stream.capture->frontiers[&stream];
  });
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph* graph) {
  return call([&] {
    *graph = nullptr;
    Stream& stream = stream_of(handle);
    const std::shared_ptr<Capture> capture = stream.capture;
    if (!capture) refuse(CUDA_ERROR_ILLEGAL_STATE, "the stream is not capturing");
    if (capture->origin != &stream) refuse(CUDA_ERROR_STREAM_CAPTURE_UNMATCHED, "");
    if (capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED && capture->thread != &this_thread)
      refuse(CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD, "");
    std::erase(open_captures, capture);
    capture->ended = true;
    std::unique_ptr<CUgraph_st> made(capture->graph);
    bool joined = true;
    for (auto& [member, frontier] : capture->frontiers) {
      member->capture = nullptr;
      joined &= capture->frontiers[&stream][member] == frontier[member];
    }
    if (capture->invalidated) refuse(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "");
    if (!joined) refuse(CUDA_ERROR_STREAM_CAPTURE_UNJOINED, "");
    made->nodes = std::make_shared<const std::vector<Task>>(std::move(capture->nodes));
    *graph = made.release();
  });
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  return call([&] {
    const Capture* capture = stream_of(stream).capture.get();
    *status = !capture               ? CU_STREAM_CAPTURE_STATUS_NONE
              : capture->invalidated ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                     : CU_STREAM_CAPTURE_STATUS_ACTIVE;
  });
}

CUresult cuStreamGetCaptureInfo(CUstream stream, CUstreamCaptureStatus* status, cuuint64_t*, CUgraph* graph,
                                const CUgraphNode**, const CUgraphEdgeData**, size_t*) {
  if (const CUresult result = cuStreamIsCapturing(stream, status)) return result;
  return call([&] {
    if (graph && *status == CU_STREAM_CAPTURE_STATUS_ACTIVE) *graph = stream_of(stream).capture->graph;
  });
}

CUresult cuUserObjectCreate(CUuserObject* object, void* data, CUhostFn destroy, unsigned references, unsigned) {
  return call([&] {
    require(references == 1, "the virtual GPU's user objects start with one reference");
    *object = new CUuserObject_st{{data, destroy}};
  });
}

CUresult cuGraphRetainUserObject(CUgraph graph, CUuserObject object, unsigned references, unsigned flags) {
  return call([&] {
    require(references == 1 && flags == CU_GRAPH_USER_OBJECT_MOVE, "the virtual GPU only moves a user object");
    graph->retained.push_back(std::unique_ptr<CUuserObject_st>(object)->reference);
  });
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* executable, CUgraph graph, unsigned long long) {
  return call([&] {
    Context& context = current_context();
    require(graph, "there is no graph to instantiate");
    const u64 bytes = graph->nodes->size() * kNodeBytes, failing = settings().failing_graph;
    const bool planted = ++context.graphs >= failing && failing > 0 && settings().strikes(context.device);
    if (planted || context.bytes_in_use + bytes > settings().memory_bytes) refuse(CUDA_ERROR_OUT_OF_MEMORY, "");
    context.bytes_in_use += bytes;
    count_call("instantiation", context.device);
    *executable = new CUgraphExec_st{*graph, &context, bytes};
  });
}

CUresult cuGraphUpload(CUgraphExec executable, CUstream stream) {
  return call([&] { stream_of(stream), require(executable, "there is no graph to upload"); });
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream handle) {
  return call([&] {
    require(executable, "there is no graph to launch");
    Stream& stream = stream_of(handle);
    forbid_in_capture(stream, "cuGraphLaunch");
    count_call("graph", stream.context->device);
    submit(stream, [nodes = executable->graph.nodes] {
      for (const Task& node : *nodes) node();
    });
  });
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
  return call([&] {
    require(executable, "there is no graph to destroy");
    executable->context->bytes_in_use -= executable->bytes;
    delete executable;
  });
}

CUresult cuGraphDestroy(CUgraph graph) {
  return call([&] { require(graph, "there is no graph to destroy"), delete graph; });
}
