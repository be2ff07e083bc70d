// A GPU's primary context with our kernels loaded. Every device that a process opens on that GPU shares one.
#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>
#include <vector>

#include "native/cuda/driver.h"

namespace octavo::cuda {

struct Function {
  CUfunction handle;
  const char* name;
};

class Modules {
 public:
  static std::shared_ptr<Modules> of(int ordinal);

  explicit Modules(int ordinal);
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
