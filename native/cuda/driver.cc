#include "native/cuda/driver.h"

#include <dlfcn.h>

#include <stdexcept>
#include <string>

namespace octavo::cuda {
namespace {

std::runtime_error failure(const Driver& calls, CUresult result, const char* what) {
  const char *name = nullptr, *reason = nullptr;
  calls.cuGetErrorName(result, &name);
  calls.cuGetErrorString(result, &reason);
  return std::runtime_error(std::string(what) + " failed with " + (name ? name : "error " + std::to_string(result)) +
                            (reason ? std::string(": ") + reason : ""));
}

void* find(void* library, const char* symbol) {
  void* function = dlsym(library, symbol);
  if (!function) throw std::runtime_error(std::string("the NVIDIA driver is too old: it lacks ") + symbol);
  return function;
}

Driver open_driver() {
  void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (!library) throw std::runtime_error(std::string("no NVIDIA driver: ") + dlerror());
  Driver calls;
#define OCTAVO_QUOTED(symbol) #symbol
#define OCTAVO_FIND(name) calls.name = reinterpret_cast<decltype(calls.name)>(find(library, OCTAVO_QUOTED(name)));
  OCTAVO_DRIVER_CALLS(OCTAVO_FIND)
  if (const CUresult result = calls.cuInit(0)) throw failure(calls, result, "cuInit");
  int version = 0;
  calls.cuDriverGetVersion(&version);
  if (version / 1000 < CUDA_VERSION / 1000) {
    throw std::runtime_error("the NVIDIA driver runs CUDA " + std::to_string(version / 1000) +
                             ", and the kernels were built with CUDA " + std::to_string(CUDA_VERSION / 1000) +
                             ": update the driver, or build with an older toolkit");
  }
  return calls;
}

}  // namespace

const Driver& driver() {
  static const Driver calls = open_driver();
  return calls;
}

const char* name_of(CUresult result) {
  const char* name = nullptr;
  driver().cuGetErrorName(result, &name);
  return name ? name : "unknown error";
}

void check(CUresult result, const char* what) {
  if (result != CUDA_SUCCESS) throw failure(driver(), result, what);
}

}  // namespace octavo::cuda
