// A GPU's primary context with our kernels loaded. Every device that a process opens on that GPU, for the same
// architecture, shares one.
#pragma once

#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "native/cuda/driver.h"

namespace octavo::cuda {

// A .cu file's fatbin, for the architectures from `first` and below `end`.
struct KernelImage {
  const void* data;
  int first, end;
};

// The build writes this table.
extern const std::span<const KernelImage> kKernelImages;

struct Function {
  CUfunction handle;
  const char* name;
};

class Modules {
 public:
  static std::shared_ptr<Modules> of(int ordinal, int architecture);

  Modules(int ordinal, int architecture);
  ~Modules();
  Modules(const Modules&) = delete;
  Modules& operator=(const Modules&) = delete;

  CUdevice device() const { return device_; }
  CUcontext context() const { return context_; }
  Function function(const std::string& name, size_t shared_bytes);

 private:
  struct Loaded {
    CUfunction handle;
    size_t shared_bytes;
  };

  void destroy();

  CUdevice device_;
  CUcontext context_;
  std::vector<CUmodule> modules_;
  std::mutex lock_;
  std::unordered_map<std::string, Loaded> functions_;
};

}  // namespace octavo::cuda
