// The lock, and errors with their names and messages.
#include <pthread.h>

#include <cstdio>

#include "driver/driver.h"

namespace emulator {
namespace {

pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
pthread_cond_t condition = PTHREAD_COND_INITIALIZER;

thread_local CUresult last_error = CUDA_SUCCESS;
thread_local char last_message[2048];

#define ERROR(name, text) {CUDA_ERROR_##name, "CUDA_ERROR_" #name, text}

constexpr struct Description {
  CUresult code;
  const char *name, *text;
} kDescriptions[] = {
    {CUDA_SUCCESS, "CUDA_SUCCESS", "no error"},
    ERROR(INVALID_VALUE, "invalid argument"),
    ERROR(OUT_OF_MEMORY, "out of memory"),
    ERROR(NOT_INITIALIZED, "initialization error"),
    ERROR(NO_DEVICE, "no CUDA-capable device is detected"),
    ERROR(INVALID_DEVICE, "invalid device ordinal"),
    ERROR(INVALID_IMAGE, "invalid kernel image"),
    ERROR(INVALID_CONTEXT, "invalid device context"),
    ERROR(NO_BINARY_FOR_GPU, "no kernel image for the device"),
    ERROR(PEER_ACCESS_UNSUPPORTED, "peer access is not supported between these devices"),
    ERROR(INVALID_PTX, "invalid PTX"),
    ERROR(INVALID_HANDLE, "invalid resource handle"),
    ERROR(ILLEGAL_STATE, "illegal state"),
    ERROR(NOT_FOUND, "named symbol not found"),
    ERROR(NOT_READY, "device not ready"),
    ERROR(ILLEGAL_ADDRESS, "illegal memory access"),
    ERROR(LAUNCH_OUT_OF_RESOURCES, "too many resources requested for launch"),
    ERROR(LAUNCH_TIMEOUT, "the launch timed out"),
    ERROR(PEER_ACCESS_ALREADY_ENABLED, "peer access is already enabled"),
    ERROR(ASSERT, "device-side assertion failed"),
    ERROR(HOST_MEMORY_ALREADY_REGISTERED, "the memory range is already mapped"),
    ERROR(HOST_MEMORY_NOT_REGISTERED, "the memory range is not registered"),
    ERROR(ILLEGAL_INSTRUCTION, "illegal instruction"),
    ERROR(MISALIGNED_ADDRESS, "misaligned address"),
    ERROR(LAUNCH_FAILED, "unspecified launch failure"),
    ERROR(NOT_SUPPORTED, "operation not supported"),
    ERROR(STREAM_CAPTURE_UNSUPPORTED, "operation not permitted while a stream is capturing"),
    ERROR(STREAM_CAPTURE_INVALIDATED, "an earlier error invalidated the capture"),
    ERROR(STREAM_CAPTURE_MERGE, "two captures would merge"),
    ERROR(STREAM_CAPTURE_UNMATCHED, "the capture was not begun in this stream"),
    ERROR(STREAM_CAPTURE_UNJOINED, "the capture has unjoined work"),
    ERROR(STREAM_CAPTURE_ISOLATION, "a dependency would cross the capture's boundary"),
    ERROR(STREAM_CAPTURE_IMPLICIT, "the legacy stream would depend on a capturing stream"),
    ERROR(CAPTURED_EVENT, "the event was last recorded in a capturing stream"),
    ERROR(STREAM_CAPTURE_WRONG_THREAD, "the capture was begun by another thread"),
    ERROR(UNKNOWN, "unknown error"),
};

CUresult describe(CUresult code, const char** to, const char* Description::* field) {
  *to = nullptr;
  for (const Description& description : kDescriptions)
    if (description.code == code) *to = description.*field;
  return *to ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

}  // namespace

void lock_driver() { pthread_mutex_lock(&mutex); }
void unlock_driver() { pthread_mutex_unlock(&mutex); }
void await_announcement() { pthread_cond_wait(&condition, &mutex); }
void announce() { pthread_cond_broadcast(&condition); }

CUresult remember(const Fault& fault) {
  snprintf(last_message, sizeof last_message, "%s", fault.message.c_str());
  return last_error = CUresult(fault.status);
}

void check_health(const Context& context) {
  if (context.error) refuse(context.error, context.error_message);
}

void poison(Context& context, const Fault& fault) {
  if (context.failed.exchange(true)) return;
  context.error = CUresult(fault.status);
  context.error_message = fault.message;
  fprintf(stderr, "virtual GPU %d: %s\n", context.device, fault.message.c_str());
}

}  // namespace emulator

using namespace emulator;

CUresult cuGetErrorName(CUresult code, const char** name) { return describe(code, name, &Description::name); }

// Gives the details of this thread's last failure, which the real driver does not have.
CUresult cuGetErrorString(CUresult code, const char** text) {
  if (code != last_error || !*last_message) return describe(code, text, &Description::text);
  *text = last_message;
  return CUDA_SUCCESS;
}
