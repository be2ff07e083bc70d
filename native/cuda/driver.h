// The CUDA driver, opened at run time, so that the addon loads on a machine without one.
#pragma once

#include <cuda.h>

namespace octavo::cuda {

// cuda.h turns many of these names into versioned ones, such as cuMemAlloc_v2, in the members and the look-ups alike.
// clang-format off
#define OCTAVO_DRIVER_CALLS(X)     \
  X(cuInit)                        \
  X(cuDriverGetVersion)            \
  X(cuGetErrorName)                \
  X(cuGetErrorString)              \
  X(cuDeviceGetCount)              \
  X(cuDeviceGet)                   \
  X(cuDeviceGetName)               \
  X(cuDeviceGetPCIBusId)           \
  X(cuDeviceTotalMem)              \
  X(cuDeviceGetAttribute)          \
  X(cuDeviceCanAccessPeer)         \
  X(cuDevicePrimaryCtxRetain)      \
  X(cuDevicePrimaryCtxRelease)     \
  X(cuCtxSetCurrent)               \
  X(cuCtxGetStreamPriorityRange)   \
  X(cuMemGetInfo)                  \
  X(cuMemAlloc)                    \
  X(cuMemFree)                     \
  X(cuMemHostAlloc)                \
  X(cuMemFreeHost)                 \
  X(cuMemHostRegister)             \
  X(cuMemHostUnregister)           \
  X(cuMemHostGetDevicePointer)     \
  X(cuMemcpyHtoDAsync)             \
  X(cuMemcpyDtoHAsync)             \
  X(cuMemcpyDtoDAsync)             \
  X(cuMemsetD8Async)               \
  X(cuIpcGetMemHandle)             \
  X(cuIpcOpenMemHandle)            \
  X(cuIpcCloseMemHandle)           \
  X(cuModuleLoadData)              \
  X(cuModuleUnload)                \
  X(cuModuleGetFunction)           \
  X(cuFuncSetAttribute)            \
  X(cuLaunchKernelEx)              \
  X(cuStreamCreate)                \
  X(cuStreamCreateWithPriority)    \
  X(cuStreamSetAttribute)          \
  X(cuStreamDestroy)               \
  X(cuStreamIsCapturing)           \
  X(cuStreamQuery)                 \
  X(cuStreamWaitEvent)             \
  X(cuStreamSynchronize)           \
  X(cuEventCreate)                 \
  X(cuEventDestroy)                \
  X(cuEventRecord)                 \
  X(cuEventSynchronize)            \
  X(cuEventElapsedTime)            \
  X(cuStreamBeginCapture)          \
  X(cuStreamEndCapture)            \
  X(cuGraphInstantiateWithFlags)   \
  X(cuGraphDestroy)                \
  X(cuGraphUpload)                 \
  X(cuGraphLaunch)                 \
  X(cuGraphExecDestroy)
// clang-format on

struct Driver {
#define OCTAVO_MEMBER(name) decltype(&::name) name;
  OCTAVO_DRIVER_CALLS(OCTAVO_MEMBER)
#undef OCTAVO_MEMBER
};

// Opens and initialises the driver on first use. Throws, saying why, if that fails.
const Driver& driver();

// Such as "CUDA_ERROR_OUT_OF_MEMORY".
const char* name_of(CUresult result);

// Throws unless `result` is success, naming `what` failed and the driver's reason.
void check(CUresult result, const char* what);

#define OCTAVO_CUDA(name, ...) ::octavo::cuda::check(::octavo::cuda::driver().name(__VA_ARGS__), #name)

inline CUdeviceptr address(const void* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }

}  // namespace octavo::cuda
