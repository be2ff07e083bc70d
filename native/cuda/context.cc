#include "native/cuda/context.h"

#include <cstring>
#include <utility>

namespace octavo::cuda {

Context::Context(int ordinal, int architecture) : modules_(Modules::of(ordinal, architecture)) {
  try {
    make_current();
    OCTAVO_CUDA(cuStreamCreate, &stream_, CU_STREAM_NON_BLOCKING);
    int lowest, highest;
    OCTAVO_CUDA(cuCtxGetStreamPriorityRange, &lowest, &highest);
    OCTAVO_CUDA(cuStreamCreateWithPriority, &side_stream_, CU_STREAM_NON_BLOCKING, highest);
    // In one domain, every fence of the main stream would wait for the side stream's writes to cross PCIe.
    CUstreamAttrValue domain{};
    domain.memSyncDomain = CU_LAUNCH_MEM_SYNC_DOMAIN_REMOTE;
    OCTAVO_CUDA(cuStreamSetAttribute, side_stream_, CU_STREAM_ATTRIBUTE_MEM_SYNC_DOMAIN, &domain);
  } catch (...) {
    destroy();
    throw;
  }
}

Context::~Context() { destroy(); }

// Results are ignored: after a fault every call fails, and there is nothing more to do about it.
void Context::destroy() {
  const Driver& calls = driver();
  calls.cuCtxSetCurrent(primary());
  drain();
  for (CUevent event : events_) calls.cuEventDestroy(event);
  for (void* data : allocations_) calls.cuMemFree(address(data));
  for (void* data : pinned_) calls.cuMemFreeHost(data);
  for (CUstream stream : {stream_, side_stream_}) {
    if (stream) calls.cuStreamDestroy(stream);
  }
}

void Context::make_current() const { OCTAVO_CUDA(cuCtxSetCurrent, primary()); }

bool Context::is_capturing() const {
  CUstreamCaptureStatus status;
  OCTAVO_CUDA(cuStreamIsCapturing, stream(), &status);
  return status != CU_STREAM_CAPTURE_STATUS_NONE;
}

void Context::launch_with(const Function& function, Grid grid, unsigned threads, unsigned shared_bytes, void* params) {
  CUlaunchAttribute attribute{};
  attribute.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
  attribute.value.programmaticStreamSerializationAllowed = 1;
  const CUlaunchConfig config{grid.x, grid.y, grid.z, threads, 1, 1, shared_bytes, stream(), &attribute, dependent_};
  check(driver().cuLaunchKernelEx(&config, function.handle, &params, nullptr), function.name);
}

void* Context::allocate(size_t bytes) {
  bytes = std::max<size_t>(bytes, 1);
  CUdeviceptr pointer;
  OCTAVO_CUDA(cuMemAlloc, &pointer, bytes);
  void* data = reinterpret_cast<void*>(pointer);
  allocations_.insert(data);
  OCTAVO_CUDA(cuMemsetD8Async, pointer, 0, bytes, stream());
  return data;
}

void Context::release(void* data) {
  synchronize();
  allocations_.erase(data);
  OCTAVO_CUDA(cuMemFree, address(data));
}

void* Context::allocate_pinned(size_t bytes) { return std::memset(allocate_pinned_unfilled(bytes), 0, bytes); }

void* Context::allocate_pinned_unfilled(size_t bytes) {
  void* data;
  OCTAVO_CUDA(cuMemHostAlloc, &data, bytes, CU_MEMHOSTALLOC_DEVICEMAP);
  pinned_.insert(data);
  return data;
}

void Context::reserve(PinnedBuffer& buffer, size_t bytes) {
  if (bytes <= buffer.bytes) return;
  void* old = std::exchange(buffer, {allocate_pinned(bytes), bytes}).data;
  if (!old) return;
  synchronize();
  pinned_.erase(old);
  OCTAVO_CUDA(cuMemFreeHost, old);
}

CUevent Context::create_event(CUevent_flags flags) {
  CUevent event;
  OCTAVO_CUDA(cuEventCreate, &event, flags);
  events_.push_back(event);
  return event;
}

void Context::synchronize() { OCTAVO_CUDA(cuStreamSynchronize, stream()); }

bool Context::is_idle() const {
  const CUresult result = driver().cuStreamQuery(stream());
  if (result != CUDA_ERROR_NOT_READY) check(result, "cuStreamQuery");
  return result == CUDA_SUCCESS;
}

void Context::drain() const {
  for (CUstream stream : {side_stream_, stream_}) {
    if (stream) driver().cuStreamSynchronize(stream);
  }
}

}  // namespace octavo::cuda
