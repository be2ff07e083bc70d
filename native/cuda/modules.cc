#include "native/cuda/modules.h"

#include <map>
#include <stdexcept>

namespace octavo::cuda {

std::shared_ptr<Modules> Modules::of(int ordinal, int architecture) {
  static std::mutex lock;
  static std::map<std::pair<int, int>, std::weak_ptr<Modules>> loaded;
  const std::lock_guard guard(lock);
  std::shared_ptr<Modules> modules = loaded[{ordinal, architecture}].lock();
  if (!modules) loaded[{ordinal, architecture}] = modules = std::make_shared<Modules>(ordinal, architecture);
  return modules;
}

Modules::Modules(int ordinal, int architecture) {
  OCTAVO_CUDA(cuDeviceGet, &device_, ordinal);
  OCTAVO_CUDA(cuDevicePrimaryCtxRetain, &context_, device_);
  try {
    OCTAVO_CUDA(cuCtxSetCurrent, context_);
    for (const KernelImage& image : kKernelImages) {
      if (architecture < image.first || architecture >= image.end) continue;
      CUmodule module;
      OCTAVO_CUDA(cuModuleLoadData, &module, image.data);
      modules_.push_back(module);
    }
  } catch (...) {
    destroy();
    throw;
  }
}

Modules::~Modules() { destroy(); }

// Results are ignored: after a fault every call fails, and there is nothing more to do about it.
void Modules::destroy() {
  driver().cuCtxSetCurrent(context_);
  for (CUmodule module : modules_) driver().cuModuleUnload(module);
  driver().cuDevicePrimaryCtxRelease(device_);
}

Function Modules::function(const std::string& name, size_t shared_bytes) {
  const std::lock_guard guard(lock_);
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

}  // namespace octavo::cuda
