// What the driver's entry points share. One lock guards all of its state; kernels run outside it.
#pragma once

#pragma GCC visibility push(default)
#include <cuda.h>
#pragma GCC visibility pop

#include <atomic>
#include <functional>
#include <memory>
#include <vector>

#include "machine/settings.h"

// A device's primary context.
struct CUctx_st {
  int device = 0;
  int users = 0;
  emulator::u64 bytes_in_use = 0, allocations = 0, launches = 0, graphs = 0;
  emulator::u32 peers = 0;  // a bit for each device that may reach this one's memory
  CUresult error = CUDA_SUCCESS;
  std::string error_message;
  std::atomic<bool> failed = false;
  std::vector<CUstream> streams;  // the first is the default stream
};

namespace emulator {

using Context = CUctx_st;

static_assert(int(Status::kInvalidValue) == CUDA_ERROR_INVALID_VALUE &&
              int(Status::kOutOfMemory) == CUDA_ERROR_OUT_OF_MEMORY &&
              int(Status::kInvalidPtx) == CUDA_ERROR_INVALID_PTX &&
              int(Status::kIllegalAddress) == CUDA_ERROR_ILLEGAL_ADDRESS &&
              int(Status::kTimeout) == CUDA_ERROR_LAUNCH_TIMEOUT && int(Status::kAssert) == CUDA_ERROR_ASSERT &&
              int(Status::kIllegalInstruction) == CUDA_ERROR_ILLEGAL_INSTRUCTION &&
              int(Status::kMisaligned) == CUDA_ERROR_MISALIGNED_ADDRESS &&
              int(Status::kLaunchFailed) == CUDA_ERROR_LAUNCH_FAILED);

[[noreturn]] inline void refuse(CUresult code, const std::string& message) { throw Fault{Status(code), message}; }

inline void require(bool condition, const char* message) {
  if (!condition) refuse(CUDA_ERROR_INVALID_VALUE, message);
}

void lock_driver();
void unlock_driver();
// Lets go of the lock until another thread calls `announce`.
void await_announcement();
void announce();

struct DriverLock {
  DriverLock() { lock_driver(); }
  ~DriverLock() { unlock_driver(); }
};

// Keeps the message for cuGetErrorString.
CUresult remember(const Fault& fault);

// Runs the body of an entry point.
template <class Body>
CUresult call(Body body) {
  const DriverLock lock;
  try {
    body();
    return CUDA_SUCCESS;
  } catch (const Fault& fault) {
    return remember(fault);
  }
}

// The device that an ordinal stands for, under CUDA_VISIBLE_DEVICES.
int physical_device(CUdevice ordinal);

// Throws the sticky error, if there is one.
Context& current_context();
Context& any_current_context();
void check_health(const Context& context);
void poison(Context& context, const Fault& fault);

// Gives back all that a context holds.
void free_memory_of(Context& context);

}  // namespace emulator
