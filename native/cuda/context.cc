#include "native/cuda/context.h"

#include <cstring>
#include <stdexcept>

// One fatbin for each .cu file, then a null. The build writes this table.
extern "C" const void* const octavo_kernel_images[];

namespace octavo::cuda {

Context::Context(int ordinal) {
  OCTAVO_CUDA(cuDeviceGet, &device_, ordinal);
  OCTAVO_CUDA(cuDevicePrimaryCtxRetain, &context_, device_);
  try {
    make_current();
    OCTAVO_CUDA(cuStreamCreate, &stream_, CU_STREAM_NON_BLOCKING);
    int lowest, highest;
    OCTAVO_CUDA(cuCtxGetStreamPriorityRange, &lowest, &highest);
    OCTAVO_CUDA(cuStreamCreateWithPriority, &side_stream_, CU_STREAM_NON_BLOCKING, highest);
    for (const void* const* image = octavo_kernel_images; *image; image++) {
      CUmodule module;
      OCTAVO_CUDA(cuModuleLoadData, &module, *image);
      modules_.push_back(module);
    }
  } catch (...) {
    destroy();
    throw;
  }
}

Context::~Context() { destroy(); }

// Results are ignored: after a fault every call fails, and there is nothing more to do about it.
void Context::destroy() {
  const Driver& calls = driver();
  calls.cuCtxSetCurrent(context_);
  drain();
  for (CUevent event : events_) calls.cuEventDestroy(event);
  for (void* data : allocations_) calls.cuMemFree(address(data));
  for (void* data : pinned_) calls.cuMemFreeHost(data);
  for (CUmodule module : modules_) calls.cuModuleUnload(module);
  for (CUstream stream : {stream_, side_stream_}) {
    if (stream) calls.cuStreamDestroy(stream);
  }
  calls.cuDevicePrimaryCtxRelease(device_);
}

void Context::make_current() const { OCTAVO_CUDA(cuCtxSetCurrent, context_); }

Function Context::function(const std::string& name, size_t shared_bytes) {
  auto found = functions_.find(name);
  for (size_t i = 0; found == functions_.end(); i++) {
    if (i == modules_.size()) throw std::runtime_error("no kernel is named " + name);
    CUfunction handle;
    const CUresult result = driver().cuModuleGetFunction(&handle, modules_[i], name.c_str());
    if (result == CUDA_ERROR_NOT_FOUND) continue;
    check(result, name.c_str());
    found = functions_.emplace(name, Loaded{handle, 0}).first;
  }
  Loaded& loaded = found->second;
  if (shared_bytes > loaded.shared_bytes) {
    check(driver().cuFuncSetAttribute(loaded.handle, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, shared_bytes),
          ("giving " + name + " " + std::to_string(shared_bytes) + " bytes of shared memory").c_str());
    loaded.shared_bytes = shared_bytes;
  }
  return {loaded.handle, found->first.c_str()};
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

void* Context::allocate_pinned(size_t bytes) {
  void* data;
  OCTAVO_CUDA(cuMemHostAlloc, &data, bytes, CU_MEMHOSTALLOC_DEVICEMAP);
  pinned_.insert(data);
  return std::memset(data, 0, bytes);
}

void Context::release_pinned(void* data) {
  synchronize();
  pinned_.erase(data);
  OCTAVO_CUDA(cuMemFreeHost, data);
}

CUevent Context::create_event(CUevent_flags flags) {
  CUevent event;
  OCTAVO_CUDA(cuEventCreate, &event, flags);
  events_.push_back(event);
  return event;
}

void Context::synchronize() { OCTAVO_CUDA(cuStreamSynchronize, stream()); }

void Context::drain() const {
  for (CUstream stream : {side_stream_, stream_}) {
    if (stream) driver().cuStreamSynchronize(stream);
  }
}

}  // namespace octavo::cuda
